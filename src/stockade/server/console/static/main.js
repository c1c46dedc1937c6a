// Log in, and start the parts of the page.

import { CAUSE, hasSession, logIn, logInWithToken, logOut } from "./api.js";
import * as approvals from "./approvals.js";
import * as chart from "./chart.js";
import { byId, setText } from "./dom.js";
import * as filters from "./filters.js";
import * as overview from "./overview.js";
import * as timeline from "./timeline.js";
import * as workspaces from "./workspaces.js";

const refused = (error) => setText(byId("login-cause"), error.message.replace(/^./, (first) => first.toUpperCase()));

function showLogin() {
  byId("login").hidden = false;
  byId("token-form").hidden = location.protocol !== "https:";
  byId("token-form").onsubmit = (event) => {
    event.preventDefault();
    const token = byId("token").value.trim();
    byId("token").value = "";
    logInWithToken(token).then(showConsole, refused);
  };
}

function showConsole() {
  byId("login").hidden = true;
  byId("console").hidden = false;
  byId("log-out").onclick = logOut;
  for (const part of [filters, overview, approvals, workspaces, chart, timeline]) part.start();
}

setText(byId("login-cause"), sessionStorage.getItem(CAUSE) ?? "");
sessionStorage.removeItem(CAUSE);
addEventListener("hashchange", () => location.reload()); // A new link, pasted into this tab.
const code = location.hash.slice(1);
if (code) {
  history.replaceState(null, "", location.pathname + location.search);
  await logIn(code).catch(refused);
}
if (hasSession()) showConsole();
else showLogin();
