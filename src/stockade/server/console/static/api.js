// The session and the requests that carry it. It lives in this tab's storage, which no other origin or port can read.

import { answered, asked, stepEnded } from "./status.js";

const SESSION = "session";
export const CAUSE = "cause"; // Why the last session ended, for the page that follows it.
const ATTEMPT = "attempt"; // The secret of a login that is under way at the provider. See people.py.
const PATIENCE = 30_000;

let serverAhead = 0;
let key; // On one machine: what opens the link to the next server. It is never stored or sent. See logins.py.
let moving;

export const hasSession = () => sessionStorage.getItem(SESSION) !== null;
export const serverNow = () => Date.now() + serverAhead;

async function request(method, target, bearer, body) {
  const headers = { Authorization: `Bearer ${bearer}`, "Content-Type": "application/json" };
  const options = { method, headers, body: body && JSON.stringify(body), credentials: "omit", redirect: "error" };
  let reply, text;
  asked();
  try {
    reply = await fetch(target, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    text = await reply.text();
  } catch {
    const fix = location.protocol === "https:" ? "" : " If it has stopped, `stockade console` starts it.";
    throw new Error(`The server is out of reach.${fix}`);
  }
  answered();
  const ahead = Date.parse(reply.headers.get("Date")) - Date.now();
  serverAhead = Math.abs(ahead) > 3000 ? ahead : 0; // The header is only good to a second or two.
  const answer = text && reply.headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(text) : null;
  if (reply.ok) return answer;
  throw Object.assign(new Error(answer?.message ?? `The server answered ${reply.status}.`), { status: reply.status });
}

async function inSession(method, target, body) {
  try {
    return await request(method, target, sessionStorage.getItem(SESSION), body);
  } catch (error) {
    if (error.status !== 401) throw error;
    await (moving ??= moveOn().finally(() => (moving = null)));
    throw new Error("This session has ended. If the page does not come back, run `stockade console` again.");
  }
}

export async function prepareForRestart() {
  if (key !== undefined) return;
  const given = (await inSession("POST", "/console/session/key")).key;
  key = given && globalThis.crypto.subtle ? await crypto.subtle.importKey("raw", Uint8Array.from(given), "AES-GCM", false, ["decrypt"]) : null;
}

// The session has ended. If that was with its server, the next one has a link for this page, which only it can make.
async function moveOn() {
  if (!key) return leave("Your session has ended.");
  const challenge = crypto.randomUUID();
  try {
    const sealed = Uint8Array.from((await request("POST", `/console/session/next?${challenge}`, sessionStorage.getItem(SESSION))).sealed);
    const how = { name: "AES-GCM", iv: sealed.slice(0, 12), additionalData: new TextEncoder().encode(challenge) };
    const link = new URL(new TextDecoder().decode(await crypto.subtle.decrypt(how, key, sealed.slice(12))));
    link.search = location.search;
    sessionStorage.removeItem(SESSION);
    location.replace(link);
  } catch (error) {
    if (error.status === 401) leave("Your session has ended."); // Else a stranger may be at the port, for now.
  }
}

export function get(route, query = {}) {
  return inSession("GET", `/v1/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
}

export const post = (route, body) => inSession("POST", `/v1/${route}`, body);
export const remove = (route) => inSession("DELETE", `/v1/${route}`);

export async function logIn(code) {
  sessionStorage.setItem(SESSION, (await request("POST", "/console/session", code)).session);
}

export async function logInWithToken(token) {
  await logIn(new URL((await request("POST", "/v1/console/links", token)).url).hash.slice(1));
}

export const offersSignOn = async () => (await request("POST", "/console/sign-on/offer", "")).is_offered;

export async function beginSignOn() {
  const { url, attempt } = await request("POST", "/console/sign-on/begin", "");
  sessionStorage.setItem(ATTEMPT, attempt);
  location.assign(url);
}

// The query is the one with which the provider has sent this tab back.
export async function finishSignOn(query) {
  const attempt = sessionStorage.getItem(ATTEMPT);
  sessionStorage.removeItem(ATTEMPT);
  if (!attempt) throw new Error("This login was not begun in this tab; log in again.");
  sessionStorage.setItem(SESSION, (await request("POST", `/console/sign-on/finish${query}`, attempt)).session);
}

export async function logOut() {
  key = null;
  await inSession("DELETE", "/console/session").catch(() => null); // This tab forgets it either way.
  leave("");
}

function leave(cause) {
  if (!hasSession()) return;
  sessionStorage.removeItem(SESSION);
  sessionStorage.setItem(CAUSE, cause);
  location.reload(); // So that nothing of the session stays on the page.
}

// Run a step now, and again a while after each time that it ends. Until it succeeds, the page is not live.
// Returns a function that runs it again without the wait.
export function repeat(milliseconds, step, { whileHidden = false } = {}) {
  let wake;
  let isDue = false;
  (async () => {
    while (hasSession()) {
      isDue = false;
      try {
        if (whileHidden || !document.hidden) await step();
        stepEnded(step);
      } catch (error) {
        stepEnded(step, error);
      }
      if (!isDue) await new Promise((resolve) => setTimeout((wake = resolve), milliseconds));
    }
  })();
  return () => {
    isDue = true;
    wake?.();
  };
}
