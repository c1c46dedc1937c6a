// The halt and its end, each behind a confirmation.

import { post } from "./api.js";
import { byId, setText } from "./dom.js";
import { moment } from "./format.js";

const QUESTIONS = {
  halt: ["Halt every sandbox?", "All traffic stops at once, for every user, and open connections are cut. No process is killed.", "Halt all traffic", "danger filled"],
  resume: ["End the halt?", "Every sandbox gets its traffic back, under its own policy.", "Resume traffic", "primary"],
};

export function render({ halted_since: since, role }) {
  byId("halted").hidden = !since;
  setText(byId("halted-since"), since?.replace(/\S+$/, moment) ?? "");
  byId("halt").hidden = role !== "admin" || Boolean(since);
  byId("resume").hidden = role !== "admin";
}

function confirm(act, changed) {
  const [title, text, label, look] = QUESTIONS[act];
  setText(byId("confirm-title"), title);
  setText(byId("confirm-text"), text);
  setText(byId("confirm-failure"), "");
  const onclick = () =>
    post(act)
      .then(() => byId("confirm").close(), (error) => setText(byId("confirm-failure"), error.message))
      .then(changed);
  Object.assign(byId("confirm-yes"), { textContent: label, className: look, onclick });
  byId("confirm").showModal();
}

export function start(changed) {
  for (const act of Object.keys(QUESTIONS)) byId(act).onclick = () => confirm(act, changed);
  byId("confirm-no").onclick = () => byId("confirm").close();
}
