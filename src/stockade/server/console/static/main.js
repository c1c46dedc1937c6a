// Log in, and start the parts of the page.

import * as address from "./address.js";
import { beginSignOn, CAUSE, finishSignOn, hasSession, logIn, logInWithToken, logOut, offersSignOn } from "./api.js";
import * as approvals from "./approvals.js";
import * as chart from "./chart.js";
import * as credentials from "./credentials.js";
import * as details from "./details.js";
import { byId, setText } from "./dom.js";
import * as filters from "./filters.js";
import * as notice from "./notice.js";
import * as overview from "./overview.js";
import * as runs from "./runs.js";
import * as sandbox from "./sandbox.js";
import * as status from "./status.js";
import * as timeline from "./timeline.js";
import * as views from "./views.js";
import * as workspaces from "./workspaces.js";

const WANTED = "wanted"; // The view that this tab was opened for, until it has a session.

const refused = (error) => setText(byId("login-cause"), error.message.replace(/^./, (first) => first.toUpperCase()));

function showLogin() {
  sessionStorage.removeItem(WANTED);
  if (location.search) sessionStorage.setItem(WANTED, location.search);
  byId("login").hidden = false;
  byId("token-form").hidden = location.protocol !== "https:";
  if (location.protocol === "https:") offersSignOn().then((isOffered) => (byId("sign-on").hidden = !isOffered), refused);
  byId("sign-on").onclick = () => beginSignOn().catch(refused);
  byId("token-form").onsubmit = (event) => {
    event.preventDefault();
    const token = byId("token").value.trim();
    byId("token").value = "";
    logInWithToken(token).then(showConsole, refused);
  };
}

async function showConsole() {
  history.replaceState(history.state, "", location.pathname + (location.search || (sessionStorage.getItem(WANTED) ?? "")));
  sessionStorage.removeItem(WANTED);
  byId("login").hidden = true;
  byId("console").hidden = false;
  byId("log-out").onclick = logOut;
  status.start();
  await overview.start(); // The other parts go by its role, and by the server's clock.
  for (const part of [views, filters, approvals, notice, workspaces, runs, chart, timeline, credentials, sandbox, details, address]) part.start();
}

setText(byId("login-cause"), sessionStorage.getItem(CAUSE) ?? "");
sessionStorage.removeItem(CAUSE);
addEventListener("hashchange", () => location.reload()); // A new link, pasted into this tab.
const isReturning = new URLSearchParams(location.search).has("state"); // From the provider, which may add a fragment.
const code = isReturning ? "" : location.hash.slice(1);
if (code) {
  history.replaceState(null, "", location.pathname + location.search);
  await logIn(code).catch(refused);
}
if (isReturning) {
  const returned = location.search;
  history.replaceState(null, "", location.pathname + (sessionStorage.getItem(WANTED) ?? ""));
  await finishSignOn(returned).catch(refused);
}
if (hasSession()) showConsole();
else showLogin();
