// Who is logged in, what is wrong, the halt and the sandboxes: one request tells them all.

import { get, repeat } from "./api.js";
import { byId, setText, showText } from "./dom.js";
import * as halt from "./halt.js";
import * as sandboxes from "./sandboxes.js";

export let overview;

async function step() {
  overview = await get("console/overview", { name: byId("sandbox-name").value.trim() });
  setText(byId("who"), `${overview.user} · ${overview.role}`);
  showText(byId("problems"), overview.problems.join("\n"));
  halt.render(overview);
  sandboxes.render(overview);
}

export function start() {
  const stepNow = repeat(2000, step);
  byId("sandbox-name").oninput = stepNow;
  halt.start(stepNow);
  sandboxes.start();
}
