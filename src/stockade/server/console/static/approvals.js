// The calls that wait for a person's answer, in every view. The oldest is at the bottom, so a new one moves no other.

import { get, post, repeat, serverNow } from "./api.js";
import { button, byId, make, setText, sync, toast } from "./dom.js";
import { call, number, place } from "./format.js";
import { overview } from "./overview.js";
import { countQuestions, showFailure } from "./status.js";

const SHOWN = 20;
// An agent can make its questions come and go. A click that was aimed at one must not answer the one that took its place.
const SETTLE_MILLISECONDS = 700;
const ANSWERS = [
  ["once", "Allow once", "primary", "Allowed once"],
  ["sandbox", "Allow for this sandbox", "", "Allowed for this sandbox"],
  ["deny", "Deny", "danger", "Denied"],
];

const list = byId("approvals");
let stepNow;

function inFull(request) {
  if (!request) return [];
  const text = [request.query && `?${request.query}`, request.headers, request.body].filter(Boolean).join("\n\n");
  return [make("details", "", make("summary", "quiet", "Query, headers and body"), make("pre", "held", text))];
}

function question(first) {
  const item = make("li");
  const answer = async (word, said) => {
    if (item.ariaDisabled === "true") return;
    await post(`approvals/${encodeURIComponent(first.id)}`, { answer: word }).then(
      () => toast(`${said}: ${place(first)}`),
      (error) => showFailure(`Your answer about ${place(first)} did not count: ${error.message}`),
    );
    stepNow();
  };
  const actions = make("div", "actions", ...ANSWERS.map(([word, label, look, said]) => button(look, () => answer(word, said), label)));
  const about = make("p", "quiet");
  const held = make("p", "held");
  const heading = make("p", "call", ...call({ ...first, ...first.request }));
  item.append(make("div", "asked", heading, held, ...inFull(first.request), about), actions);
  const update = ({ sandbox, rule, layer, count, expires, summary, request, method, operation }) => {
    // What tells it from the other questions: all that its summary has after the method, host and path.
    const named = request && `${request.method} ${place({ ...first, method: null })}${request.path}`;
    const rest = !request ? "" : summary.startsWith(named) ? summary.slice(named.length).trim() : summary;
    setText(held, operation && rest.startsWith(`[${operation}]`) ? rest.slice(operation.length + 2).trim() : rest);
    const others = `${method ? "with this method and path" : "to this host"}, whatever their query and body`;
    actions.children[1].title = `Also its other calls ${operation ? "of this operation, whatever their arguments" : others}`;
    const left = Math.max(Math.round((Date.parse(expires) - serverNow()) / 1000), 0);
    const needsAdmin = layer === "ceiling" && overview.role !== "admin";
    const notes = [sandbox, rule, request && !method && "a lasting answer covers the whole host", count > 1 && `${number(count)} calls`, `denied in ${left} s`, needsAdmin && "only an admin can answer"];
    setText(about, notes.filter(Boolean).join(" · "));
    actions.hidden = needsAdmin || overview.role === "auditor";
  };
  return [item, update];
}

function holdIfMoved(item) {
  const top = item.lastChild.getBoundingClientRect().top + list.scrollTop;
  if (Math.abs(item.top - top) < 1) return;
  Object.assign(item, { top, ariaDisabled: "true" });
  clearTimeout(item.settling);
  item.settling = setTimeout(() => (item.ariaDisabled = "false"), SETTLE_MILLISECONDS);
}

async function step() {
  const waiting = await get("approvals");
  const hadFocus = list.contains(document.activeElement);
  sync(list, waiting.slice(0, SHOWN), (approval) => approval.id, question, { grows: true });
  byId("approvals-panel").hidden = !list.childElementCount;
  [...list.children].forEach(holdIfMoved);
  if (hadFocus && !list.contains(document.activeElement)) byId(waiting.length ? "approvals-title" : "activity-tab").focus({ preventScroll: true });
  setText(byId("approvals-count"), waiting.length > SHOWN ? `${SHOWN} of ${number(waiting.length)}` : number(waiting.length));
  countQuestions(waiting.length);
}

export function start() {
  stepNow = repeat(1000, step, { whileHidden: true }); // The tab's title counts them.
}
