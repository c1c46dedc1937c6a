// One sandbox's page: its policy in force, its exceptions and lasting approvals, and the button that stops it.

import { address, leadTo, NO_FILTERS, onGo } from "./address.js";
import { get, post, remove, repeat } from "./api.js";
import { confirm } from "./confirm.js";
import { button, byId, make, setText, showText, sync, toast } from "./dom.js";
import { call, counted, number, spelt, tokens } from "./format.js";
import { unmute } from "./notice.js";
import { overview } from "./overview.js";

let stepNow;

const mayChange = () => overview.role !== "auditor";
const unlessMissing = (error) => (error.status === 404 ? null : Promise.reject(error));

function stop({ card, client_workspace: folder }) {
  const rest = folder ? `Changes that it has not yet handed to ${folder} may be lost.` : "`stockade sandbox start` starts it afresh.";
  const question = [`Stop ${card.name}?`, `Its processes end, and with them any agent's work in progress. ${rest}`, "Stop it", "danger filled"];
  confirm(question, () => post(`sandboxes/${card.id}/stop`).finally(stepNow));
}

function takeBack({ id, sandbox, sandbox_id: sandboxId, call: what }) {
  const question = ["Take this back?", `The rules of ${sandbox} decide about ${what} again. Open connections that needed it are cut.`, "Take it back", "danger filled"];
  confirm(question, async () => {
    await remove(`sandboxes/${sandboxId}/exceptions/${id}`).finally(stepNow);
    unmute();
    toast("Taken back.");
  });
}

function exception(given) {
  const kind = given.kind === "exception" ? "Exception" : `Lasting approval${given.layer === "ceiling" ? " under the ceiling" : ""} · ${spelt(given.rule)}`;
  const what = make("span", "stack", make("span", "call", ...call({ ...given, kind: given.port ? "" : "dns" })), make("span", "quiet", kind));
  return [make("li", "row", what, mayChange() && button("danger", () => takeBack(given), "Take back"))];
}

// Each part as its title and its text.
function partsOf({ policy }, { text, allow, added, ceiling }) {
  return [
    ceiling !== null && ["The ceiling, which every call has to pass too", ceiling],
    ...Object.entries(added).map(([source, rules]) => [`Added by ${source}`, rules]),
    text !== null && [policy ?? "Its policy", text],
    allow.length && ["Allowed by --allow and --secret", allow.join("\n")],
  ].filter(Boolean);
}

function renderPolicy(detail, effective) {
  const parts = effective ? partsOf(detail, effective) : [];
  const part = ([title, text]) => [make("li", "", make("h3", "", spelt(title)), make("pre", "", spelt(text)))];
  sync(byId("policy"), parts, JSON.stringify, part, { mayMove: true });
  setText(byId("policy-digest"), detail.digest ?? "");
  let note = effective ? "What no rule or exception allows is denied." : "Reading…";
  if (!detail.digest) note = "None, since it does not run.";
  if (detail.is_unresolved) note = "Its policy or the ceiling was deleted or cannot be read, so every call is denied.";
  setText(byId("policy-note"), note);
}

function spending({ tokens: used, budget }) {
  const left = budget && `${number(Math.max(budget - used.input - used.output, 0))} tokens are left of its budget of ${number(budget)}`;
  return [used.calls && `${counted(used.calls, "model call")} used ${tokens(used)}`, left].filter(Boolean).join(" · ");
}

function render(detail) {
  const { card, exceptions, credentials } = detail;
  setText(byId("sandbox-title"), card.name);
  setText(byId("sandbox-state"), card.state);
  byId("sandbox-state").className = `state ${card.state}`;
  const about = [card.owner, card.image, credentials.length && `credentials: ${credentials.join(", ")}`, ...card.notes];
  setText(byId("sandbox-about"), about.filter(Boolean).join(" · "));
  showText(byId("sandbox-tokens"), spending(card));
  leadTo(byId("sandbox-calls"), { ...NO_FILTERS, view: "activity", sandbox: card.name });
  Object.assign(byId("stop"), { hidden: card.state !== "running" || !mayChange(), onclick: () => stop(detail) });
  sync(byId("exceptions"), exceptions, (each) => each.id, exception, { grows: true });
  setText(byId("exceptions-count"), number(exceptions.length));
  byId("no-exceptions").hidden = exceptions.length > 0;
}

async function step() {
  const { view, id } = address;
  if (view !== "sandbox") return;
  const detail = /^\w[\w.-]*$/.test(id) ? await get(`console/sandboxes/${id}`).catch(unlessMissing) : null;
  // A new policy is in force a moment before it is stored.
  const effective = detail?.digest && !detail.is_unresolved && (await get(`digests/${detail.digest}`).catch(unlessMissing));
  if (id !== address.id) return;
  showText(byId("no-sandbox"), detail ? "" : "There is no such sandbox. It may have been deleted.");
  byId("sandbox").hidden = !detail;
  if (!detail) return;
  render(detail);
  renderPolicy(detail, effective);
}

export function start() {
  stepNow = repeat(2000, step);
  onGo((before) => {
    if (before.id === address.id && before.view === address.view) return;
    byId("sandbox").hidden = byId("no-sandbox").hidden = true;
    byId("exceptions").replaceChildren();
    stepNow();
  });
}
