// Who holds each device's time and memory.
import { h } from "./dom.js";
import { bytes, extent, nameOf, percent, sum, tenantName, tint } from "./format.js";

// The top of all charts, in thousandths of a device. There are few, so that it seldom moves.
const TOPS = [100, 200, 500, 1000];
// A band gets its name where it is this high, of the chart, over this many columns.
const LABEL_HEIGHT = 0.1;
const LABEL_COLUMNS = 16;
const COMMON_MEMORY = {
  shared: "Weights that several tenants have used in the last minute",
  unclaimed: "Preloaded weights that no tenant has used, and free KV cache",
};

export const busy = (device) => sum(device.holders.map((holder) => holder.time));

// A column with its two neighbours, so that the eye sees a trend and not single requests.
function smoothed(history, i) {
  const near = history.slice(Math.max(0, i - 1), i + 2);
  return near.length ? Math.round(sum(near) / near.length) : 0;
}

// Each holder's lower and upper edge.
function stack(holders) {
  const length = Math.max(0, ...holders.map((holder) => holder.history.length));
  let floor = new Array(length).fill(0);
  return holders.map(({ tenant, history }) => {
    const lower = floor;
    floor = lower.map((below, i) => below + smoothed(history, i));
    return { tenant, lower, upper: floor };
  });
}

function outline({ lower, upper }, start) {
  const edge = (heights) => [
    `${start} ${-heights[0]}`,
    ...heights.map((y, i) => `${start + i + 0.5} ${-y}`),
    `${start + heights.length} ${-heights.at(-1)}`,
  ];
  return upper.length ? `M${edge(upper).join("L")}L${edge(lower).reverse().join("L")}Z` : "";
}

// In the latest stretch that has room for it.
function label({ tenant, lower, upper }, start, columns, top) {
  for (let end = lower.length; end >= LABEL_COLUMNS; end--) {
    const floor = Math.max(...lower.slice(end - LABEL_COLUMNS, end));
    const ceiling = Math.min(...upper.slice(end - LABEL_COLUMNS, end));
    if (ceiling - floor < LABEL_HEIGHT * top) continue;
    const place = [
      `right:${extent(1 - (start + end) / columns)}`,
      `bottom:${extent((floor + ceiling) / 2 / top)}`,
      `max-width:${extent(LABEL_COLUMNS / columns)}`,
    ];
    return h("bdi.band-name", { style: place.join(";") }, nameOf(tenant));
  }
  return null;
}

function chart(device, bands, top, { column, columns, recorded }) {
  const start = columns - recorded;
  const minutes = (column * columns) / 60;
  const frame = { viewBox: `0 ${-top} ${columns} ${top}`, preserveAspectRatio: "none" };
  const meaning = `Tenants’ parts of the time of ${device.name} over ${minutes} minutes`;
  return h(
    "div.chart",
    h("div.scale", h("span", percent(top / 1000)), h("span", percent(top / 2000)), h("span", "0")),
    h(
      "div.plot",
      h(
        "svg",
        { ...frame, role: "img", "aria-label": meaning },
        bands.map((band) => h(`path.${tint(band.tenant)}`, { d: outline(band, start) })),
      ),
      bands.map((band) => label(band, start, columns, top)),
      // A full history loses a column and gains one in turn.
      start > 1 &&
        h("div.before", { style: `width:${extent(start / columns)}` }, h("span", "server started")),
      !bands[0]?.upper.length && h("p.empty", "Idle"),
    ),
    h(
      "div.times",
      Array.from({ length: minutes }, (_, i) => h("span", `−${minutes - i} min`)),
      h("span", "now"),
    ),
  );
}

function memory({ holders, memory: held }) {
  const { limit, shared, unclaimed, working, other_processes: outside } = held;
  const parts = [
    ...holders.map((holder) => [tint(holder.tenant), nameOf(holder.tenant), holder.memory]),
    ["shared", "shared", shared],
    ["unclaimed", "unclaimed", unclaimed],
    ["working", "runs and loads", working],
  ];
  const segment = ([classes, what, size]) =>
    h(`span.${classes}`, {
      title: `${what}: ${bytes(size)}`,
      style: `width:${extent(size / limit)}`,
    });
  const used = sum(parts.map(([, , size]) => size));
  return h(
    "div.memory",
    { title: outside > 0 ? `Other processes hold another ${bytes(outside)}` : null },
    h("span.quiet.what", "Memory"),
    h("div.bar", parts.filter(([, , size]) => size > 0).map(segment)),
    h("span", h("b", bytes(used)), h("span.quiet", ` of ${bytes(limit)}`)),
  );
}

// In the order of the stack, or where only the first few will show, of their time.
function legend({ holders, memory: held }, isShort) {
  const ordered = [...holders].reverse();
  if (isShort) ordered.sort((a, b) => b.time - a.time);
  const row = (who, time, size) =>
    h("tr", h("th", who), h("td", time), h("td.quiet", size > 0 ? bytes(size) : "–"));
  const common = ([kind, title]) =>
    held[kind] > 0 && row(h(`span.tenant.${kind}`, { title }, h("i", kind)), "", held[kind]);
  return h(
    "div.legend",
    h(
      "table",
      h("thead", h("tr", h("th", "Tenant"), h("td", "Time"), h("td", "Memory"))),
      h(
        "tbody",
        ordered.map((own) => row(tenantName(own.tenant), percent(own.time), own.memory)),
        Object.entries(COMMON_MEMORY).map(common),
      ),
    ),
  );
}

export function devices(state) {
  const { length } = state.devices;
  const size = ["one", "two"][length - 1] ?? "many";
  const stacks = state.devices.map((device) => stack(device.holders));
  const peak = Math.max(0, ...stacks.flatMap((bands) => bands.at(-1)?.upper ?? []));
  const top = TOPS.find((each) => peak <= each) ?? 1000;
  const card = (device, i) =>
    h(
      "article.panel.device",
      h(
        "div.heading",
        h("h2", h("bdi", device.name)),
        h("span.quiet.aside", device.description),
        device.is_lost
          ? h("b.status.bad", "Lost")
          : h("span.busy", h("b", percent(busy(device))), h("span.quiet", " busy")),
      ),
      chart(device, stacks[i], top, state),
      legend(device, length > 4),
      memory(device),
    );
  const across = length <= 4 ? length : Math.min(4, Math.ceil(length / 2));
  return h(
    `section.${size}${length > across ? ".rows" : ""}`,
    { id: "devices", "aria-label": "Devices", style: `--across:${across}` },
    state.devices.map(card),
  );
}
