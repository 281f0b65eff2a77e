// Figures as people read them. A missing one is a dash.
import { h } from "./dom.js";

const COLOURS = 10;
const SHADES = 3;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const twoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const sum = (values) => values.reduce((total, value) => total + value, 0);

// For a style: a part from 0 to 1.
export const extent = (part) => `${(100 * Math.max(0, Math.min(1, part))).toFixed(2)}%`;

export function count(value) {
  if (value >= 100000) return compact.format(value);
  return (value >= 10 ? whole : twoDigits).format(value);
}

export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds >= 0.9995) return `${count(seconds)} s`;
  return seconds < 0.00001 ? "<0.01 ms" : `${count(seconds * 1000)} ms`;
}

// A limit from the config, with none of its digits rounded away.
export const limit = (seconds) =>
  seconds >= 1 ? `${seconds} s` : `${Number((seconds * 1000).toPrecision(6))} ms`;

export function bytes(value) {
  if (value >= 1000 * 2 ** 20) return `${count(value / 2 ** 30)} GiB`;
  if (value >= 2 ** 20) return `${count(value / 2 ** 20)} MiB`;
  return value > 0 ? `${count(value / 2 ** 10)} KiB` : "0 MiB";
}

export const percent = (part) => (part > 0 && part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`);

// Rounded down, so that a miss never reads as a hit.
export function attainment(part) {
  if (part == null) return "–";
  return part === 1 ? "100%" : `${(Math.floor(part * 1000 + 1e-6) / 10).toFixed(1)}%`;
}

export function money(amount, currency) {
  // A month's first minutes cost less than a cent.
  const digits = amount > 0 && amount < 0.01 ? 4 : 2;
  const options = { minimumFractionDigits: 2, maximumFractionDigits: digits };
  if (!/^[A-Za-z]{3}$/.test(currency)) return `${amount.toLocaleString("en", options)} ${currency}`;
  return amount.toLocaleString("en", { ...options, style: "currency", currency });
}

export function month(text) {
  const first = new Date(`${text}-01T00:00:00Z`);
  if (Number.isNaN(first.getTime())) return "this month";
  return first.toLocaleDateString("en", { month: "long", timeZone: "UTC" });
}

// The classes that set --tint. A null tenant stands for all others.
export function tint(tenant) {
  if (tenant?.colour == null) return "others";
  return `c${tenant.colour % COLOURS}.s${Math.floor(tenant.colour / COLOURS) % SHADES}`;
}

export const nameOf = (tenant) => tenant?.name ?? "others";

export const name = (text) => h("bdi.name", { title: text }, text);

export const tenantName = (tenant) =>
  h(`span.tenant.${tint(tenant)}`, tenant ? name(tenant.name) : h("i", "others"));
