// Whether the page is live, and what has gone wrong. It is shown where no scrolling hides it.

import { byId, setText, showText } from "./dom.js";
import { moment } from "./format.js";

const SILENCE_MILLISECONDS = 5000; // A server that hangs refuses no request.

const failures = new Map(); // By the step that keeps failing.
const listeners = [];
let liveAt = Date.now();
let waitingSince = null;
let questions = 0;

export let isLive = true;
export const onLiveChange = (listener) => listeners.push(listener);

export function asked() {
  waitingSince ??= Date.now();
}

export function answered() {
  waitingSince = null;
  if (!failures.size) liveAt = Date.now();
}

export function stepEnded(step, error) {
  if (error) failures.set(step, error.message);
  else failures.delete(step);
  render();
}

export function countQuestions(count) {
  questions = count;
  render();
}

// Of an act that has no place of its own for it. It stays until it is dismissed.
export function showFailure(text) {
  setText(byId("failed-text"), text);
  byId("failed").hidden = false;
}

function render() {
  const isSilent = waitingSince !== null && Date.now() - waitingSince > SILENCE_MILLISECONDS;
  const causes = failures.size ? [...new Set(failures.values())] : isSilent ? ["The server does not answer."] : [];
  const was = isLive;
  isLive = !causes.length;
  showText(byId("unreachable"), isLive ? "" : `Not live since ${moment(liveAt)}. This page keeps trying.\n${causes.join("\n")}`);
  setText(byId("connection"), isLive ? "Live" : "Not live");
  byId("connection").className = `state ${isLive ? "running" : "failed"}`;
  byId("console").classList.toggle("stale", !isLive);
  document.title = !isLive ? "Not live · Stockade" : questions ? `(${questions}) Stockade` : "Stockade";
  if (was !== isLive) listeners.forEach((listener) => listener());
}

export function start() {
  byId("failed-dismiss").onclick = () => (byId("failed").hidden = true);
  setInterval(render, 1000);
}
