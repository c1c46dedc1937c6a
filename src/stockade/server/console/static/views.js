// Shows the view that the address names, and marks its tab.

import { address, go, leadTo, onGo } from "./address.js";
import { byId } from "./dom.js";

// Each view's tab.
const VIEWS = { activity: "activity", sandbox: "activity", credentials: "credentials", workspaces: "workspaces", workspace: "workspaces" };

function render(before) {
  if (!Object.hasOwn(VIEWS, address.view)) return go({ view: "activity" }, { replace: true });
  for (const [view, tab] of Object.entries(VIEWS)) {
    byId(`${view}-view`).hidden = view !== address.view;
    byId(`${tab}-tab`).ariaCurrent = tab === VIEWS[address.view] ? "page" : null;
  }
  if (before.view !== address.view) scrollTo(0, 0);
}

export function start() {
  for (const view of new Set(Object.values(VIEWS))) leadTo(byId(`${view}-tab`), { view });
  onGo(render);
}
