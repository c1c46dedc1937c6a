// The host folders that sandboxes have worked on, each with the count of what is held. Pressing one opens its runs.

import { get, repeat } from "./api.js";
import { button, byId, make, rove, setText, showText, sync } from "./dom.js";
import { number } from "./format.js";
import { overview } from "./overview.js";
import * as runs from "./runs.js";

const list = byId("workspaces");
const settle = rove(list);

function row({ folder }) {
  const [latest, held] = [make("span", "quiet clip"), make("span", "tag waiting")];
  const item = make("li", "", button("row", () => runs.open(item.workspace), make("span", "host clip", make("bdi", "", folder)), held, latest));
  held.hidden = true;
  // A log costs the server a process, so it is read only when there is news.
  item.count = async () => {
    const { id, revision } = item.workspace;
    if (item.counted === revision) return;
    const log = await get("workspaces/log", { sandbox: id }).catch(() => null); // Opening it tells the cause.
    const count = log?.reduce((sum, run) => sum + run.held, 0);
    showText(held, log ? (count ? `${number(count)} held` : "") : "cannot be read");
    item.counted = revision;
  };
  const update = (workspace) => {
    item.workspace = workspace;
    setText(latest, workspace.sandbox);
  };
  return [item, update];
}

async function step() {
  const workspaces = overview?.role === "admin" ? await get("console/workspaces") : [];
  byId("workspaces-panel").hidden = !workspaces.length;
  sync(list, workspaces, (workspace) => workspace.id, row);
  settle();
  for (const item of [...list.children]) await item.count();
}

export function start() {
  const stepNow = repeat(2000, step);
  runs.start(() => {
    for (const item of list.children) item.counted = null;
    stepNow();
  });
}
