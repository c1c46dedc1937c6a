// Who is logged in, what is wrong, the halt and the sandboxes: one request tells them all.

import { get, prepareForRestart, repeat } from "./api.js";
import { byId, setText, showText } from "./dom.js";
import * as halt from "./halt.js";
import * as sandboxes from "./sandboxes.js";

export let overview;
let onKnown;

async function step() {
  await prepareForRestart();
  overview = await get("console/overview", { name: byId("sandbox-name").value.trim() });
  setText(byId("who"), `${overview.user} · ${overview.role}`);
  showText(byId("problems"), overview.problems.join("\n"));
  halt.render(overview);
  sandboxes.render(overview);
  onKnown();
}

// Resolves at the first answer.
export function start() {
  const known = new Promise((resolve) => (onKnown = resolve));
  const stepNow = repeat(2000, step, { whileHidden: true });
  byId("sandbox-name").oninput = stepNow;
  halt.start(stepNow);
  sandboxes.start();
  return known;
}
