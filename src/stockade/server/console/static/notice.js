// Tells of denied calls in every view. It has a strip of its own, so nothing moves when it speaks.

import { leadTo, NO_FILTERS } from "./address.js";
import { get, repeat, serverNow } from "./api.js";
import { onAllowed, open, offersFor } from "./details.js";
import { byId, isAimedAt, make, setText, showText } from "./dom.js";
import { call, moment, number, verdict } from "./format.js";
import { sameCall } from "./grouping.js";

const MOST = 100; // Denials that wait to be told, and again those that are muted.
const STAY_MILLISECONDS = 30_000; // Before a newer denial takes the place of one that nobody has dealt with.
const MUTE_MILLISECONDS = 10 * 60_000;

const strip = byId("notice");
const untold = new Map(); // The oldest first.
const muted = new Map(); // Until when.
let [since, newest] = ["", 0];
let [shown, shownAt] = [null, 0];

// Under another policy it is news again.
const muteKey = (record) => `${record.policy} ${sameCall(record)}`;

function keep(map, key, value) {
  map.delete(key);
  map.set(key, value);
  if (map.size > MOST) map.delete(map.keys().next().value);
}

function dealtWith(records) {
  for (const record of records) {
    keep(muted, muteKey(record), Date.now() + MUTE_MILLISECONDS);
    untold.delete(sameCall(record));
    if (shown && sameCall(shown) === sameCall(record)) shown = null;
  }
  render();
}

export const unmute = () => muted.clear();

async function step() {
  const page = await get("console/records", { verdict: "deny", show: "calls", since, after: newest });
  newest = page.newest;
  // Whoever said no, or halted, needs no telling.
  const isNews = (record) => !record.actor && record.reason !== "halted" && !(muted.get(muteKey(record)) > Date.now());
  for (const record of page.records.toReversed().filter(isNews)) keep(untold, sameCall(record), record);
  render();
}

function render() {
  const mayChange = Date.now() - shownAt > STAY_MILLISECONDS && !isAimedAt(strip) && !strip.contains(document.activeElement);
  const latest = [...untold.values()].at(-1);
  if (latest && (!shown || (mayChange && latest !== shown))) {
    [shown, shownAt] = [latest, Date.now()];
    const about = [verdict(shown), make("time", "quiet", moment(shown.time)), make("span", "sandbox clip", shown.sandbox)];
    byId("notice-text").replaceChildren(...about, make("span", "call clip", ...call(shown)));
    setText(byId("notice-open"), offersFor(shown).length ? "Allow…" : "Why?");
  }
  if (!shown && byId("notice-text").childElementCount) setText(byId("notice-text"), "No new denials");
  strip.classList.toggle("telling", Boolean(shown));
  const others = shown ? untold.size - untold.has(sameCall(shown)) : 0;
  showText(byId("notice-more"), others ? `${number(others)}${untold.size === MOST ? "+" : ""} more` : "");
}

export function start() {
  since = new Date(serverNow()).toISOString();
  leadTo(byId("notice-more"), { ...NO_FILTERS, view: "activity", verdict: "deny" });
  byId("notice-open").onclick = () => open(shown);
  byId("notice-dismiss").onclick = () => dealtWith([shown, ...untold.values()]);
  onAllowed((record) => dealtWith([record]));
  repeat(1000, step, { whileHidden: true });
}
