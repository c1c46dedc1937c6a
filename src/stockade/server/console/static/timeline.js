// The records that match the filters, the newest first. The server looks through one span of the trail for each request.

import { address, onGo } from "./address.js";
import { get, repeat, serverNow } from "./api.js";
import { open } from "./details.js";
import { button, byId, make, rove, setText, showText, sync } from "./dom.js";
import { asQuery, filters, onChange, periodStart } from "./filters.js";
import { call, counted, moment, number, verdict } from "./format.js";
import { grouped } from "./grouping.js";
import { isLive, onLiveChange } from "./status.js";

const PAGE = 100;
const MOST_ROWS = 1000;
const STATUS_PATIENCE = 10 * 60_000;

const list = byId("timeline");
const settle = rove(list);
let view;
let drawn; // The view whose rows are in the list.
let isPaused = false;
let stepNow;

// `next` is where older records go on: undefined before the first answer, null at the end.
const newView = () => ({ filters, records: [], wanted: PAGE, newest: 0, next: undefined, isDetached: false });
const lacksRows = ({ records, wanted, next }) => next !== null && records.length < wanted;

function awaitsStatus(record) {
  const isOpen = record.kind === "http" && record.verdict === "allow" && !record.status;
  return isOpen && serverNow() - Date.parse(record.time) < STATUS_PATIENCE;
}

async function readOlder(own) {
  const page = await get("console/records", { ...asQuery(own.filters), before: own.next });
  if (own.next === undefined) own.newest = page.newest;
  own.records.push(...page.records);
  own.next = page.next;
  if (own.records.length > MOST_ROWS) {
    own.records = own.records.slice(-MOST_ROWS);
    own.wanted = MOST_ROWS;
    own.isDetached = true;
  }
}

async function readNewer(own) {
  const after = Math.min(own.newest, ...own.records.filter(awaitsStatus).map((record) => record.seq - 1));
  const page = await get("console/records", { ...asQuery(own.filters), after });
  if (isPaused) return;
  const hasGap = page.next > own.newest + 1;
  const earlier = hasGap ? [] : own.records.filter((record) => record.seq < (page.next ?? after + 1));
  own.records = [...page.records, ...earlier];
  own.newest = page.newest;
  if (hasGap) own.next = page.next;
  if (own.records.length > own.wanted) {
    own.records.length = own.wanted;
    own.next = own.records.at(-1).seq;
  }
}

async function step() {
  if (address.view !== "activity") return;
  const own = view;
  if (own.next !== undefined && !isPaused) await readNewer(own);
  // For a moment only, so that new records are not kept waiting by a long search.
  for (const until = Date.now() + 500; own === view && lacksRows(own) && Date.now() < until; render()) await readOlder(own);
  if (own === view && lacksRows(own)) stepNow?.();
  render();
}

function row(first) {
  let record;
  const [time, outcome] = [make("time", "quiet"), make("span", "outcome")];
  const element = button(
    "row",
    () => open(record),
    time,
    verdict(first),
    make("span", "sandbox clip", first.sandbox ?? first.actor ?? ""),
    make("span", "call clip", ...call(first)),
    outcome,
  );
  const update = (latest) => {
    const isSame = record && ["status", "count", "actor"].every((name) => record[name] === latest[name]);
    record = latest;
    setText(time, moment(record.latest));
    if (isSame) return;
    const cause = record.reason === "approval" && record.actor ? `by ${record.actor}` : record.reason;
    const { input = 0, output = 0 } = record.facts?.usage ?? {};
    const isUsage = record.kind === "usage";
    const result = isUsage ? counted(input + output, "token") : record.verdict === "deny" ? cause : (record.status ?? record.transport);
    outcome.replaceChildren(
      record.credentials && !isUsage ? make("span", "tag clip", record.credentials.join(", ")) : "",
      record.count > 1 ? make("span", "tag", `×${number(record.count)}`) : "",
      make("span", "quiet", result === "upstream" ? "" : String(result ?? "")),
    );
  };
  return [make("li", "", element), update];
}

function render() {
  const start = periodStart(view.filters);
  const current = view.records.filter((record) => !(Date.parse(record.time) < start));
  let heldBack = 0;
  if (view.next !== undefined) {
    heldBack = sync(list, grouped(current), (record) => record.key, row, { mayMove: drawn !== view });
    drawn = view;
  }
  settle();
  list.ariaBusy = lacksRows(view);
  showText(byId("timeline-note"), lacksRows(view) ? "Searching…" : list.childElementCount ? "" : "No records match.");
  byId("older").hidden = !view.next || current.length < view.records.length;
  setText(byId("pause"), isPaused ? "Go live" : "Pause");
  setText(byId("live"), !isLive ? "Not live" : isPaused ? "Paused" : heldBack ? `${number(heldBack)} new, held back while you point here` : "Live");
  byId("live").classList.toggle("running", isLive && !isPaused && !heldBack);
}

function pause(wanted) {
  isPaused = wanted;
  if (!isPaused && view.isDetached) view = newView();
  render();
  stepNow();
}

export function start() {
  view = newView();
  stepNow = repeat(1000, step);
  onGo(stepNow);
  onLiveChange(render);
  onChange(() => {
    view = newView();
    pause(false);
  });
  byId("pause").onclick = () => pause(!isPaused);
  byId("older").onclick = () => {
    view.wanted = view.records.length + PAGE;
    pause(true);
  };
  list.addEventListener("keydown", (event) => event.defaultPrevented && !isPaused && pause(true));
}
