// What the page shows is all in its address: the view, the open record and the filters. So Back and a reload work.

import { make } from "./dom.js";

export const NO_FILTERS = { text: "", verdict: "", show: "calls", since: "86400s", sandbox: "", host: "", credential: "" };
const DEFAULTS = { view: "activity", id: "", record: "", ...NO_FILTERS };
const listeners = [];

export let address = DEFAULTS; // Replaced by each change, never altered.

// The listener is given the address before.
export const onGo = (listener) => listeners.push(listener);

function urlOf(wanted) {
  const query = String(new URLSearchParams(Object.entries(wanted).filter(([name, value]) => value !== DEFAULTS[name])));
  return location.pathname + (query && `?${query}`);
}

function read() {
  const [before, given] = [address, new URLSearchParams(location.search)];
  address = Object.fromEntries(Object.entries(DEFAULTS).map(([name, usual]) => [name, given.get(name) ?? usual]));
  listeners.forEach((listener) => listener(before));
}

// `step` names the entry in the history. Another step of the same name takes its place, as typing does.
export function go(changes, { step = null, replace = false } = {}) {
  if (Object.entries(changes).every(([name, value]) => address[name] === value)) return;
  const isSameStep = replace || (step !== null && history.state === step);
  history[isSameStep ? "replaceState" : "pushState"](step, "", urlOf({ ...address, ...changes }));
  read();
}

export function leadTo(anchor, changes) {
  anchor.href = urlOf({ ...DEFAULTS, ...changes });
  anchor.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ id: "", record: "", ...changes });
  };
  return anchor;
}

export const link = (className, changes, ...children) => leadTo(make("a", className, ...children), changes);

export function start() {
  addEventListener("popstate", read);
  read();
}
