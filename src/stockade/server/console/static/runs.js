// One folder's runs, and of the chosen one what is held and what was written, with apply, discard and undo.
// Nothing here changes by itself. Each act names what was on the page, and the server refuses it if that is stale.

import { address, go, onGo } from "./address.js";
import { get, post } from "./api.js";
import { confirm } from "./confirm.js";
import { button, byId, make, rove, setText, showText, sync } from "./dom.js";
import { counted, moment, number, spelt } from "./format.js";
import { patch } from "./patch.js";

const SHOWN = 100; // Held changes at once. One request can name 256.
const NAMED = 5; // Paths in a result.
const SETTLE_MILLISECONDS = 700; // A second click must not land on the change that took the first one's place.

const panel = byId("runs");
const settle = rove(byId("run-list"));
let chosen; // A sandbox's id.
let turn = 0; // Of the latest load. An earlier one's answer is dropped.

const isBusy = () => panel.ariaBusy === "true";

async function load(id) {
  const own = ++turn;
  chosen = id;
  panel.ariaBusy = "true";
  try {
    const held = await get("workspaces/held", { sandbox: id }).catch((error) => error); // The other runs are still listed.
    const log = await get("workspaces/log", { sandbox: id });
    if (own !== turn) return;
    sync(byId("run-list"), log, (run) => run.id, card, { mayMove: true });
    settle();
    if (held instanceof Error) throw held;
    setText(byId("runs-title"), spelt(held.folder));
    renderHeld(held.changes);
    renderWritten(log.find((run) => run.id === id));
    byId("run").hidden = false;
  } catch (error) {
    if (own !== turn) return;
    byId("run").hidden = true;
    setText(byId("run-failure"), error.message);
  }
  setTimeout(() => own === turn && (panel.ariaBusy = "false"), SETTLE_MILLISECONDS);
}

function choose(id) {
  for (const each of ["run-failure", "run-result"]) setText(byId(each), "");
  return load(id);
}

async function act(action, shown) {
  const [id, own] = [chosen, ++turn];
  let [result, failure] = ["", ""];
  panel.ariaBusy = "true";
  try {
    const { done, kept, undone } = await post(`workspaces/${action}`, { sandbox: id, ...shown });
    const verb = { apply: "Applied", discard: "Discarded", undo: undone ? "Took back" : "Brought back" }[action];
    result = done.length ? `${verb} ${counted(done.length, "change")}: ${few(done).join(", ")}` : "Nothing was changed.";
    failure = few(kept.map(({ path, reason }) => `${path} stays as it is: ${reason}`)).join("\n");
  } catch (error) {
    failure = error.message;
  }
  if (own !== turn) return;
  setText(byId("run-result"), result);
  setText(byId("run-failure"), failure);
  await load(id);
  byId("run-said").focus();
}

const few = (texts) => (texts.length > NAMED ? [...texts.slice(0, NAMED), `and ${number(texts.length - NAMED)} more`] : texts);
const digestsOf = (changes) => changes.map((change) => change.digest);

function apply(changes, paths = []) {
  if (!isBusy()) act("apply", { digests: digestsOf(changes), paths });
}

function ask(question, action, shown) {
  if (!isBusy()) confirm(question, async () => void act(action, shown));
}

function discard(changes) {
  const what = changes.length === 1 ? changes[0].path : counted(changes.length, "change");
  const text = "This cannot be undone. Your folder stays as it is, and a running sandbox gets your version back.";
  ask([`Discard ${what}?`, text, "Discard", "danger filled"], "discard", { digests: digestsOf(changes) });
}

function undo({ sandbox, undone }) {
  const question = undone
    ? [`Bring back what ${sandbox} did?`, "Its changes, and those that you applied, are written to your folder again.", "Bring it back", "primary"]
    : [`Take back all that ${sandbox} did?`, "Files, branches and the index return to what they were. A file that you have changed since is kept.", "Take it back", "danger filled"];
  ask(question, "undo", { undone });
}

function renderHeld(all) {
  const changes = all.filter((change) => change.digest).slice(0, SHOWN);
  const unfolded = new Set();
  const offerAll = () => {
    const inFull = changes.filter((change) => unfolded.has(change));
    const label = inFull.length === all.length ? "Apply all" : `Apply the ${number(inFull.length)} shown in full`;
    Object.assign(byId("apply-all"), { textContent: label, hidden: !inFull.length, onclick: () => apply(inFull) });
  };
  const entry = (change) => {
    const applying = Object.assign(button("", () => apply([change], [change.path]), "Apply"), { hidden: true });
    const head = make("div", "title", make("h4", "call", change.path), make("span", "tag", change.change), make("div", "actions", applying, button("danger", () => discard([change]), "Discard")));
    const shownInFull = () => {
      applying.hidden = false;
      unfolded.add(change);
      offerAll();
    };
    return make("li", "", head, make("p", "quiet", `Held because ${change.reason}`), patch(change.patch, shownInFull));
  };
  byId("held").replaceChildren(...changes.map(entry));
  offerAll();
  const label = changes.length === all.length ? "Discard all" : `Discard these ${number(changes.length)}`;
  Object.assign(byId("discard-all"), { textContent: label, hidden: !changes.length, onclick: () => discard(changes) });
  setText(byId("held-count"), changes.length < all.length ? `${changes.length} of ${number(all.length)}; the rest follow these` : all.length ? number(all.length) : "Nothing");
}

function renderWritten(run) {
  const entry = ({ path, change }) => make("li", "", make("span", "tag", change), make("span", "call", path));
  byId("written").replaceChildren(...run.changes.map(entry));
  setText(byId("written-title"), run.undone ? "Taken back" : "Written back");
  setText(byId("written-count"), run.changes.length < run.changed ? `${number(run.changes.length)} of ${number(run.changed)}` : run.changed ? number(run.changed) : "Nothing");
  Object.assign(byId("undo"), { textContent: run.undone ? "Redo" : "Undo", hidden: !run.changed, onclick: () => undo(run) });
}

function card({ id, sandbox, started }) {
  const [held, about] = [make("span", "tag waiting"), make("span", "quiet")];
  const element = button("card", () => (id === chosen ? choose(id) : go({ id })), make("span", "title", make("strong", "clip", sandbox), held), about);
  const update = (run) => {
    element.ariaPressed = id === chosen;
    showText(held, run.held ? `${number(run.held)} held` : "");
    setText(about, `${moment(started)} · ${counted(run.changed, "change")}${run.undone ? ", undone" : ""}`);
  };
  return [make("li", "", element), update];
}

function follow(before) {
  if (address.view !== "workspace" || (before.view === address.view && before.id === address.id)) return;
  if (before.view !== address.view) {
    setText(byId("runs-title"), "Workspace");
    byId("run-list").replaceChildren();
    byId("run").hidden = true;
  }
  choose(address.id);
}

export function start() {
  onGo(follow);
  byId("runs-refresh").onclick = () => choose(chosen);
}
