// The question before an act that is hard to take back. The safe answer has the focus.

import { onGo } from "./address.js";
import { byId, setText } from "./dom.js";
import { showFailure } from "./status.js";

onGo(() => byId("confirm").close()); // It was about the view that has been left.

// It stays open, with the cause, if `act` fails.
export function confirm([title, text, label, look], act) {
  setText(byId("confirm-title"), title);
  setText(byId("confirm-text"), text);
  setText(byId("confirm-failure"), "");
  const yes = byId("confirm-yes");
  const isShown = () => byId("confirm").open && yes.onclick === onclick;
  const onclick = async () => {
    yes.disabled = true;
    const failure = await act().then(() => null, (error) => error);
    if (!isShown()) return failure && showFailure(failure.message);
    yes.disabled = false;
    if (failure) setText(byId("confirm-failure"), failure.message);
    else byId("confirm").close();
  };
  Object.assign(yes, { textContent: label, className: look, disabled: false, onclick });
  byId("confirm-no").onclick = () => byId("confirm").close();
  byId("confirm").showModal();
}
