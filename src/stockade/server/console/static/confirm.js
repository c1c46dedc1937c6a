// The question before an act that is hard to take back. The safe answer has the focus.

import { byId, setText } from "./dom.js";

// It stays open, with the cause, if `act` fails.
export function confirm([title, text, label, look], act) {
  setText(byId("confirm-title"), title);
  setText(byId("confirm-text"), text);
  setText(byId("confirm-failure"), "");
  const onclick = () => act().then(() => byId("confirm").close(), (error) => setText(byId("confirm-failure"), error.message));
  Object.assign(byId("confirm-yes"), { textContent: label, className: look, onclick });
  byId("confirm-no").onclick = () => byId("confirm").close();
  byId("confirm").showModal();
}
