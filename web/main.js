// The key, the theme, and the loop that asks the server.
import { patch } from "./dom.js";
import { tenantName } from "./format.js";
import { board } from "./panels.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;
const KEY = "rateio.key";
const THEME = "rateio.theme";

const element = (id) => document.getElementById(id);
const clock = (time) =>
  time.toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" });

// A browser may forbid storage. The page then remembers only while it is open.
function stored(place, name, ...value) {
  try {
    if (!value.length) return window[place].getItem(name);
    if (value[0] == null) window[place].removeItem(name);
    else window[place].setItem(name, value[0]);
  } catch {}
  return null;
}

let key = stored("sessionStorage", KEY) ?? stored("localStorage", KEY);
let theme = stored("localStorage", THEME);
let version = null;
let lastAnswer = null;
// Counts changes of key. What was asked before the latest is dropped.
let turn = 0;
let timer = null;

function forgetKey() {
  stored("sessionStorage", KEY, null);
  if (stored("localStorage", KEY) === key) stored("localStorage", KEY, null);
  key = null;
}

function setLink(tone, words) {
  element("link").className = words ? `status ${tone}` : "";
  patch(element("link"), [words]);
}

// Stops asking, and leaves nothing of the last key's on the page.
function clear() {
  turn++;
  clearTimeout(timer);
  lastAnswer = null;
  patch(element("board"), []);
  patch(element("viewer"), []);
  setLink("", "");
  for (const id of ["board", "door", "outage", "leave"]) element(id).hidden = true;
}

function askForKey(refusal = "") {
  clear();
  element("refusal").textContent = refusal;
  element("door").hidden = false;
  element("key").focus();
}

// Null where the key is refused.
async function get(file, bearer) {
  // A header is bytes, and the server hashes those of UTF-8.
  const encode = () => String.fromCharCode(...new TextEncoder().encode(bearer));
  const headers = bearer ? { Authorization: `Bearer ${encode()}` } : {};
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`/ui/${file}`, { headers, signal });
  const body = await response.text();
  if (response.status === 401) return null;
  if (!response.ok) throw new Error(`status ${response.status}`);
  return JSON.parse(body);
}

function draw(state) {
  // Another release may have another page.
  if (state.version !== (version ??= state.version)) return location.reload();
  lastAnswer = new Date();
  patch(element("board"), board(state));
  patch(element("viewer"), [state.viewer ? tenantName(state.viewer) : "All tenants"]);
  setLink("good", "Live");
  element("leave").textContent = key ? "Forget key" : "Use a key";
  element("leave").hidden = !key && !state.viewer;
  element("board").hidden = false;
  element("outage").hidden = true;
}

function showOutage() {
  const figures = lastAnswer ? ` These figures are from ${clock(lastAnswer)}.` : "";
  patch(element("outage"), [`The server cannot be reached, and is being tried again.${figures}`]);
  element("outage").hidden = false;
  setLink("bad", "Unreachable");
}

async function poll() {
  const own = turn;
  let state;
  try {
    const isLocked = !key && !lastAnswer && (await get("access.json"))?.needs_key;
    state = isLocked ? null : await get("state.json", key);
  } catch {}
  if (own !== turn) return;
  if (state === null) {
    const refusal = key ? "The server does not know that key." : "";
    forgetKey();
    askForKey(refusal);
    return;
  }
  timer = setTimeout(poll, document.hidden ? 10 * PAUSE_MS : PAUSE_MS);
  if (state) draw(state);
  else showOutage();
}

function enter(typed, isForBrowser) {
  const fresh = typed.trim();
  if (!/^[^\x00-\x1f\x7f]{1,4096}$/.test(fresh)) return askForKey("That cannot be a key.");
  clear();
  key = fresh;
  stored(isForBrowser ? "localStorage" : "sessionStorage", KEY, key);
  poll();
}

// A fragment is never sent to a server. Returns whether it had a key.
function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return false;
  let typed = location.hash.slice("#key=".length);
  history.replaceState(null, "", location.pathname);
  try {
    typed = decodeURIComponent(typed);
  } catch {}
  enter(typed, false);
  return true;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const usualTheme = () => (prefersDark.matches ? "dark" : "light");
const otherTheme = () => ((theme ?? usualTheme()) === "dark" ? "light" : "dark");

function applyTheme() {
  document.documentElement.dataset.theme = theme ?? usualTheme();
  element("theme").textContent = otherTheme() === "dark" ? "Dark" : "Light";
}

element("theme").addEventListener("click", () => {
  // Going back to the system's theme follows the system again.
  theme = otherTheme() === usualTheme() ? null : otherTheme();
  stored("localStorage", THEME, theme);
  applyTheme();
});
element("door").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(element("key").value, element("remember").checked);
  element("key").value = "";
});
element("leave").addEventListener("click", () => {
  forgetKey();
  askForKey();
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden || !element("door").hidden) return;
  turn++;
  clearTimeout(timer);
  poll();
});
prefersDark.addEventListener("change", applyTheme);
addEventListener("hashchange", takeKeyFromAddress);

applyTheme();
if (!takeKeyFromAddress()) poll();
