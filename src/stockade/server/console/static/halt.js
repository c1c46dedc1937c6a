// The halt and its end, each behind a confirmation.

import { post } from "./api.js";
import { confirm } from "./confirm.js";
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

export function start(changed) {
  for (const [act, question] of Object.entries(QUESTIONS)) byId(act).onclick = () => confirm(question, () => post(act).finally(changed));
}
