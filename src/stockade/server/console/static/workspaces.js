// The host folders that sandboxes have worked on, each with the count of what is held. Pressing one opens its runs.

import { go, onGo } from "./address.js";
import { get, repeat } from "./api.js";
import { button, byId, make, rove, setText, showText, sync } from "./dom.js";
import { number } from "./format.js";
import { overview } from "./overview.js";

const list = byId("workspaces");
const settle = rove(list);

function row({ folder }) {
  const [latest, held] = [make("span", "quiet clip"), make("span", "tag waiting")];
  const item = make("li", "", button("row", () => go({ view: "workspace", id: item.workspace.id }), make("span", "host clip", make("bdi", "", folder)), held, latest));
  held.hidden = true;
  // A log costs the server a process, so it is read only when there is news.
  item.count = async () => {
    const { id, revision } = item.workspace;
    if (item.counted === revision) return;
    const log = await get("workspaces/log", { sandbox: id }).catch(() => null); // Opening it tells the cause.
    const count = log?.reduce((sum, run) => sum + run.held, 0);
    showText(held, log ? (count ? `${number(count)} held` : "") : "cannot be read");
    Object.assign(item, { counted: revision, held: count ?? 0 });
  };
  const update = (workspace) => {
    item.workspace = workspace;
    setText(latest, workspace.sandbox);
  };
  return [item, update];
}

async function step() {
  const workspaces = overview.role === "admin" ? await get("console/workspaces") : [];
  byId("workspaces-tab").hidden = overview.role !== "admin";
  byId("no-workspaces").hidden = workspaces.length > 0;
  sync(list, workspaces, (workspace) => workspace.id, row);
  settle();
  for (const item of [...list.children]) await item.count();
  const held = [...list.children].reduce((sum, item) => sum + item.held, 0);
  showText(byId("held-total"), held ? `${number(held)} held` : "");
}

export function start() {
  const stepNow = repeat(2000, step);
  onGo((before) => {
    if (before.view !== "workspace") return;
    for (const item of list.children) item.counted = null;
    stepNow();
  });
}
