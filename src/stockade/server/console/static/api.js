// The session and the requests that carry it. It lives in this tab's storage, which no other origin or port can read.

import { byId, showText } from "./dom.js";

const SESSION = "session";
export const CAUSE = "cause"; // Why the last session ended, for the page that follows it.
const PATIENCE = 30_000;

let serverAhead = 0;
const failures = new Map();

export const hasSession = () => sessionStorage.getItem(SESSION) !== null;
export const serverNow = () => Date.now() + serverAhead;

async function request(method, target, bearer, body) {
  const headers = { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" };
  const options = { method, headers, body: body && JSON.stringify(body), credentials: "omit", redirect: "error" };
  let reply;
  try {
    reply = await fetch(target, { ...options, signal: AbortSignal.timeout(PATIENCE) });
  } catch {
    const fix = location.protocol === "https:" ? "" : " If it has been restarted, run `stockade console` again.";
    throw new Error(`The server is out of reach, so what you see may be stale.${fix}`);
  }
  const ahead = Date.parse(reply.headers.get("Date")) - Date.now();
  serverAhead = Math.abs(ahead) > 3000 ? ahead : 0; // The header is only good to a second or two.
  const answer = await reply.json().catch(() => null);
  if (reply.ok) return answer;
  throw Object.assign(new Error(answer?.message ?? `The server answered ${reply.status}.`), { status: reply.status });
}

async function inSession(method, target, body) {
  try {
    return await request(method, target, sessionStorage.getItem(SESSION), body);
  } catch (error) {
    if (error.status === 401) leave("Your session has ended.");
    throw error;
  }
}

export function get(route, query = {}) {
  return inSession("GET", `/v1/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
}

export const post = (route, body) => inSession("POST", `/v1/${route}`, body);

export async function logIn(code) {
  sessionStorage.setItem(SESSION, (await request("POST", "/console/session", code)).session);
}

export async function logInWithToken(token) {
  await logIn(new URL((await request("POST", "/v1/console/links", token)).url).hash.slice(1));
}

export async function logOut() {
  await inSession("DELETE", "/console/session").catch(() => null); // This tab forgets it either way.
  leave("");
}

function leave(cause) {
  if (!hasSession()) return;
  sessionStorage.removeItem(SESSION);
  sessionStorage.setItem(CAUSE, cause);
  location.reload(); // So that nothing of the session stays on the page.
}

// Run a step now, and again a while after each time that it ends. Its failure is shown until it succeeds.
// Returns a function that runs it again without the wait.
export function repeat(milliseconds, step, { whileHidden = false } = {}) {
  let wake;
  let isDue = false;
  (async () => {
    while (hasSession()) {
      isDue = false;
      try {
        if (whileHidden || !document.hidden) await step();
        failures.delete(step);
      } catch (error) {
        failures.set(step, error.message);
      }
      showText(byId("unreachable"), [...new Set(failures.values())].join("\n"));
      if (!isDue) await new Promise((resolve) => setTimeout((wake = resolve), milliseconds));
    }
  })();
  return () => {
    isDue = true;
    wake?.();
  };
}
