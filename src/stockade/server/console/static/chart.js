// Allowed and denied calls by host. The trail is counted a span at a time, and after that only what is new.
// It is counted again when a call that it has counted leaves the period.

import { address, onGo } from "./address.js";
import { get, repeat } from "./api.js";
import { button, byId, make, rove, setText, showText, sync } from "./dom.js";
import { asQuery, filters, onChange, periodStart, toggle } from "./filters.js";
import { number } from "./format.js";

const FEW = 5;
const MANY = 50;
const MOST_HOSTS = 5000; // Beyond these, a host counts among the others.
const REST = 20; // Times as long as a count took, before the next. So a long trail does not keep the server busy.

const list = byId("chart");
const settle = rove(list);
let count; // What is being counted...
let shown; // ...and what is drawn. They differ while a period that has moved on is counted anew.
let rows = FEW;
let stepNow;

const newCount = () => ({ filters, began: Date.now(), took: null, oldest: Infinity, hosts: new Map(), newest: 0, pass: null, isWhole: false });
const total = (tally) => tally.allowed + tally.denied;
const sum = (tallies, name) => tallies.reduce((all, tally) => all + tally[name], 0);

// A pass goes back from the newest record to the end of the pass before.
async function readSpan(own) {
  const page = await get("console/hosts", { ...asQuery(own.filters), after: own.newest, before: own.pass?.next });
  for (const { host, allowed, denied, oldest } of page.hosts) {
    own.oldest = Math.min(own.oldest, oldest / 1000);
    const key = own.hosts.has(host) || own.hosts.size < MOST_HOSTS ? host : null;
    const tally = own.hosts.get(key) ?? { host: key, allowed: 0, denied: 0 };
    own.hosts.set(key, { host: key, allowed: tally.allowed + allowed, denied: tally.denied + denied });
  }
  own.pass = { newest: own.pass?.newest ?? page.newest, next: page.next };
  if (page.next === null) Object.assign(own, { newest: own.pass.newest, pass: null, isWhole: true, took: own.took ?? Date.now() - own.began });
}

async function step() {
  if (address.view !== "activity") return;
  if (count.isWhole && count.oldest < periodStart(filters) && Date.now() - count.began > REST * count.took) count = newCount();
  const own = count;
  do {
    await readSpan(own);
    if (own !== count) return;
    const isAskedFor = own.filters !== shown?.filters;
    if (own.isWhole || isAskedFor) shown = own;
    render(isAskedFor);
  } while (own.pass);
}

function bar({ host }) {
  const [allowed, denied] = [make("span", "allow"), make("span", "deny")];
  const [allowedCount, deniedCount] = [make("span", "figure"), make("span", "figure denials")];
  const parts = [make("span", "host clip", make("bdi", "", host ?? "Other hosts")), make("span", "bar", allowed, denied), allowedCount, deniedCount];
  const element = host === null ? make("div", "row quiet", ...parts) : button("row", () => toggle("host", host), ...parts);
  element.title = host ?? "";
  const update = (tally) => {
    for (const [part, figure, amount] of [[allowed, allowedCount, tally.allowed], [denied, deniedCount, tally.denied]]) {
      part.hidden = !amount;
      part.style.width = `${100 * Math.min(amount / tally.scale, 1)}%`;
      setText(figure, amount ? number(amount) : "");
    }
    element.ariaLabel = `${host ?? "Other hosts"}: ${tally.allowed} allowed, ${tally.denied} denied`;
  };
  return [make("li", "", element), update];
}

function render(mayMove) {
  const all = [...shown.hosts.values()];
  const named = all.filter((tally) => tally.host !== null).sort((a, b) => total(b) - total(a) || (a.host < b.host ? -1 : 1));
  const drawn = named.slice(0, named.length > rows + 1 ? rows : undefined); // One host is no "other hosts".
  const [allowed, denied] = [sum(all, "allowed"), sum(all, "denied")];
  const others = { host: null, allowed: allowed - sum(drawn, "allowed"), denied: denied - sum(drawn, "denied") };
  if (total(others)) drawn.push(others);
  const scale = Math.max(...drawn.map(total));
  sync(list, drawn.map((tally) => ({ ...tally, scale })), (tally) => tally.host, bar, { mayMove });
  settle();
  setText(byId("allowed-total"), `${number(allowed)} allowed`);
  setText(byId("denied-total"), `${number(denied)} denied`);
  byId("counting").hidden = shown.isWhole;
  byId("no-hosts").hidden = drawn.length > 0 || !shown.isWhole;
  showText(byId("more-hosts"), named.length <= FEW + 1 ? "" : rows === FEW ? "More" : "Fewer");
}

export function start() {
  count = newCount();
  stepNow = repeat(2000, step);
  onGo(stepNow);
  onChange(() => {
    count = newCount();
    byId("counting").hidden = false;
    stepNow();
  });
  byId("more-hosts").onclick = () => {
    rows = rows === FEW ? MANY : FEW;
    list.classList.toggle("long", rows === MANY);
    render(true);
  };
}
