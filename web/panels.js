// The board, from the server's state.json.
import { busy, devices } from "./devices.js";
import { h } from "./dom.js";
import * as show from "./format.js";

// Where the SLO stands along every model's bar, so that all can be compared at a glance.
const SLO_AT = 0.75;
// With more models than this, only those in trouble are shown by tenant.
const FEW_MODELS = 6;

// Each has a mark of its own shape, beside its colour.
const STATUSES = {
  unavailable: ["bad", "Cannot be loaded"],
  missing: ["bad", "Missing its SLO"],
  failing: ["bad", "Failing"],
  meeting: ["good", "Meeting its SLO"],
  no_slo: ["plain", "No SLO"],
  idle: ["idle", "Idle"],
};
const CAUSES = {
  own_load: "own load",
  neighbour: "neighbours",
  cold_load: "cold loads",
  slow_run: "slow runs",
  error: "errors",
};
const MEASURES = { first_token: "first token", next_token: "next token" };
const ROLLOUTS = {
  shadowing: ["going", "Shadowing"],
  running: ["going", "Rolling out"],
  waiting: ["warn", "Waits for an operator"],
  promoted: ["good", "Promoted"],
  rolled_back: ["bad", "Rolled back"],
};

const isBad = (row) => STATUSES[row.status][0] === "bad";
const empty = (text) => h("p.empty", text);
const leftOut = ({ total, rows }) =>
  total > rows.length && h("p.quiet.more", `and ${show.count(total - rows.length)} more`);
const lately = ({ span }) => (span > 59 ? "last minute" : `last ${Math.round(span)} s`);

function panel(id, title, aside, ...content) {
  return h(
    "section.panel",
    { id },
    h("div.heading", h("h2", title), h("span.quiet.aside", aside)),
    h("div.content", { tabindex: 0 }, content),
  );
}

function verdict({ devices: all, models, spend, requests }) {
  const lost = all.filter((device) => device.is_lost);
  if (lost.length) return ["bad", `Lost: ${lost.map((device) => device.name).join(", ")}`];
  const bad = models.rows.filter(isBad);
  const names = new Set(bad.map((row) => row.name));
  if (names.size > 1) return ["bad", `${names.size} models need attention`];
  if (bad.length) {
    const { name, status } = bad[0];
    const words = { unavailable: "cannot be loaded", missing: "is missing its SLO" };
    return ["bad", `${name} ${words[status] ?? "is failing"}`];
  }
  if (spend.trouble) return ["bad", "The ledger cannot be written"];
  const refused = spend.tenants.rows.filter((row) => row.is_refused);
  if (refused.length > 1) return ["warn", `${refused.length} tenants are over budget`];
  if (refused.length) return ["warn", `${refused[0].tenant.name} is over budget`];
  if (!requests.count) return ["idle", "No requests in the last minute"];
  const hasSlo = models.rows.some((row) => row.status === "meeting");
  if (hasSlo) return ["good", "Every model meets its SLO"];
  return ["plain", "Serving, with no SLO to meet"];
}

function summary(state) {
  const { requests, spend } = state;
  const [tone, words] = verdict(state);
  const figure = (id, value, what) => h("div.figure", { id }, h("b", value), h("span.quiet", what));
  const spent = show.money(spend.cost, spend.currency);
  const working = state.devices.filter((device) => !device.is_lost);
  return h(
    "section",
    { id: "summary" },
    h(`p.status.${tone}`, { id: "verdict" }, h("bdi.name", words)),
    figure("rate", show.count(requests.rate), "requests a second"),
    figure("on-time", show.attainment(requests.attainment), "on time"),
    figure("busy", show.percent(show.sum(working.map(busy)) / (working.length || 1)), "busy"),
    spend.is_priced && figure("spent", spent, `spent in ${show.month(spend.month)}`),
  );
}

function bullet(row, slo) {
  if (slo == null || row.p50 == null) return null;
  const bar = (key) =>
    h(`span.${key}`, { style: `width:${show.extent((SLO_AT * row[key]) / slo)}` });
  return h(
    row.p99 > slo ? "div.bullet.late" : "div.bullet",
    ["p99", "p95", "p50"].map(bar),
    h("span.slo", { style: `left:${show.extent(SLO_AT)}` }),
  );
}

function remark(row) {
  if (row.status === "unavailable") return "cannot be loaded";
  if (row.status === "idle") return "idle";
  const part = (number, what) => number > 0 && `${show.percent(number / row.count)} ${what}`;
  const cause = row.status === "missing" && row.cause && `cause: ${CAUSES[row.cause]}`;
  const remarks = [part(row.refused, "refused"), part(row.failed, "failed"), cause];
  return remarks.filter(Boolean).join(" · ");
}

function latencyRow(kind, who, row, slo) {
  const time = (key) => {
    const late = slo != null && row[key] > slo ? ".late" : "";
    return h(`td.${key}${late}`, show.duration(row[key]));
  };
  const [tone, meaning] = STATUSES[row.status];
  return h(
    `tr.${kind}.is-${tone}`,
    h("th", h("div.who", who, h("span.quiet.remark", remark(row)))),
    h("td.rate", row.count ? show.count(row.rate) : "–"),
    ["p50", "p95", "p99"].map(time),
    h("td.against", bullet(row, slo)),
    h("td.limit.quiet", kind === "model" && (slo == null ? "none" : show.limit(slo))),
    h("td.met", h(`span.status.${tone}`, { title: meaning }, show.attainment(row.attainment))),
  );
}

function models(state) {
  const { rows, total } = state.models;
  const versioned = new Set(rows.filter((row) => row.version !== 1).map((row) => row.name));
  const group = (row) => {
    const tags = [versioned.has(row.name) && `v${row.version}`, MEASURES[row.measure]];
    const who = [show.name(row.name), tags.filter(Boolean).map((tag) => h("span.tag", tag))];
    const byTenant = row.tenants.total > 1 && (total <= FEW_MODELS || isBad(row));
    const part = (own) => latencyRow("part", show.tenantName(own.tenant), own, row.slo);
    const parts = byTenant && row.tenants.rows.map(part);
    return h("tbody", latencyRow("model", who, row, row.slo), parts);
  };
  const heads = h(
    "tr",
    h("th", "Model"),
    h("td.rate", "Per second"),
    ["p50", "p95", "p99"].map((key) => h(`td.${key}`, key)),
    h("td.against", "Against the SLO"),
    h("td.limit", "SLO"),
    h("td.met", "On time"),
  );
  const aside = total > FEW_MODELS ? `${lately(state)}, worst first of ${total}` : lately(state);
  const table = total ? h("table", h("thead", heads), rows.map(group)) : empty("No models");
  return panel("models", "Latency", aside, table, leftOut(state.models));
}

function delays(state) {
  const { rows } = state.delays;
  const told = new Set();
  const row = ({ tenant, holder, seconds, each, misses, has_slo: hasSlo }) => {
    // Misses are counted by tenant, so they go beside the neighbour that it waited for most.
    const isFirst = !told.has(tenant.name);
    told.add(tenant.name);
    const verb = h("span.quiet", holder ? "delays" : "delay");
    return h(
      "li",
      h("span.pair", show.tenantName(holder), verb, show.tenantName(tenant)),
      h(
        "span.value",
        isFirst && misses > 0 && h("span.status.bad", show.plural(misses, "miss", "misses")),
        !hasSlo && h("span.tag", "no SLO"),
        h("b", show.duration(each ?? seconds), each == null && h("span.quiet", " in all")),
      ),
    );
  };
  const none = state.viewer ? "No other tenant is delaying this one" : "Nobody is delaying anybody";
  return panel(
    "delays",
    "Who delays whom",
    `per request, ${lately(state)}`,
    rows.length ? h("ul", rows.map(row)) : empty(none),
    leftOut(state.delays),
  );
}

function spending({ spend }) {
  const cash = (amount) => show.money(amount, spend.currency);
  const row = ({ tenant, cost, budget, is_refused: isRefused, requests, tokens }) => {
    const used = budget > 0 ? cost / budget : 1;
    const words = isRefused ? "refused" : "over";
    const usage = `${show.plural(requests, "request")}, ${show.plural(tokens, "token")}`;
    const gauge = h(`span.${show.tint(tenant)}`, { style: `width:${show.extent(used)}` });
    let standing = h(used >= 0.8 ? "span.status.warn" : "span.quiet", show.percent(used));
    if (isRefused || used >= 1) standing = h("span.status.bad", words);
    return h(
      "tr",
      { title: usage },
      h("th", show.tenantName(tenant)),
      h("td.cost", h("b", cash(cost))),
      budget == null
        ? h("td.quiet.budget", { colspan: 3 }, "no budget")
        : [
            h("td.quiet.budget", `of ${cash(budget).replace(/\.00\b/, "")}`),
            h("td.gauge", h("div.bar", gauge)),
            h("td.standing", standing),
          ],
    );
  };
  let content = h("table", h("tbody", spend.tenants.rows.map(row)));
  if (!spend.tenants.total) content = empty("Nothing spent yet");
  if (!spend.is_priced) content = empty("No device has a price_per_hour");
  const idle = spend.is_priced && spend.idle != null ? `, beside ${cash(spend.idle)} idle` : "";
  return panel(
    "spend",
    "Spend",
    show.month(spend.month) + idle + (spend.has_estimates ? "; upstreams are estimated" : ""),
    spend.trouble && h("p.status.bad.trouble", `Not being saved: ${spend.trouble}`),
    content,
    spend.is_priced && leftOut(spend.tenants),
  );
}

function rollouts(state) {
  const side = ({ version, requests, errors, p95 }) =>
    requests > 0 &&
    h(
      "p.side",
      h("b", `v${version}`),
      ` ${show.plural(requests, "request")} · ${show.plural(errors, "error")}`,
      p95 != null && ` · p95 ${show.duration(p95)}`,
    );
  const row = ({ model, state: stage, step, steps, part, stable, canary, reason }) => {
    const [tone, words] = ROLLOUTS[stage] ?? ["plain", stage];
    const isOver = stage === "promoted" || stage === "rolled_back";
    const gets = stage === "shadowing" ? "gets a copy of" : "answers";
    const traffic = `v${canary.version} ${gets} ${show.percent(part)} of requests`;
    const mark = (_, i) => h(`span.${["done", "present", "ahead"][Math.sign(i + 1 - step) + 1]}`);
    return h(
      "li",
      h(
        "div.title",
        h("b.pair", show.name(model)),
        h("span.tag", `v${stable.version} → v${canary.version}`),
        h(`span.value.status.${tone}`, words),
      ),
      !isOver && [
        h("div.steps", Array.from({ length: steps }, mark)),
        h("p", `Step ${step} of ${steps}: ${traffic}`),
        side(stable),
        side(canary),
      ],
      reason && h("p.quiet", reason),
    );
  };
  const { rows } = state.rollouts;
  const content = rows.length ? h("ul", rows.map(row)) : empty("No model has a canary");
  return panel("rollouts", "Rollouts", "", content, leftOut(state.rollouts));
}

function upstreams({ upstreams: servers }) {
  const row = ({ name, address, is_up: isUp, limit, in_flight: inFlight }) =>
    h(
      "li",
      h("b.pair", show.name(name)),
      address !== "" && h("span.tag", address),
      h(`span.value.status.${isUp ? "good" : "bad"}`, isUp ? `${inFlight} of ${limit}` : "Down"),
    );
  const list = h("ul", servers.rows.map(row));
  return panel("upstreams", "Upstreams", "requests, of the limit", list, leftOut(servers));
}

export const board = (state) => [
  summary(state),
  h("div.column.wide", devices(state), models(state)),
  h(
    "div.column",
    delays(state),
    state.upstreams.total > 0 && upstreams(state),
    spending(state),
    rollouts(state),
  ),
];
