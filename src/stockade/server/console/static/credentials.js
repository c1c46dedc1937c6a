// Each credential with its hosts and its last use. The server sends no value.

import { address, link, NO_FILTERS, onGo } from "./address.js";
import { get, repeat } from "./api.js";
import { byId, make, setText, sync } from "./dom.js";
import { moment, number } from "./format.js";

const MOST_GONE = 100; // Of those that only the trail still knows.
const SOURCES = { value: "stored", command: "from a command", secret: "--secret" };

const list = byId("credentials");
const uses = new Map(); // The latest, by the credential's key.
let [newest, pass, isWhole] = [0, null, false];

// A pass goes back from the newest record to the end of the pass before.
async function readSpan() {
  const page = await get("console/credential-uses", { after: newest, before: pass?.next });
  for (const use of page.uses) if (!(uses.get(use.key)?.time > use.time)) uses.set(use.key, use);
  pass = { newest: pass?.newest ?? page.newest, next: page.next };
  if (page.next === null) [newest, pass, isWhole] = [pass.newest, null, true];
}

function row({ name, sandbox: own, source }) {
  const [about, hosts, when, where] = [make("span", "quiet"), make("span", "host"), make("span"), make("span", "quiet")];
  const wanted = { ...NO_FILTERS, view: "activity", since: "", credential: name, sandbox: source === "secret" ? own : "" };
  const toUses = Object.assign(link("", wanted, "Show uses"), { ariaLabel: `Show the uses of ${name}` });
  const update = ({ owner, source, sandbox, shared_with: shared, hosts: patterns, use }) => {
    const kind = source ? (SOURCES[source] ?? `OAuth ${source}`) : "deleted, or its sandbox was";
    setText(about, [owner, source === "secret" ? `${kind} of ${sandbox}` : kind, shared?.length && `shared with ${shared.join(", ")}`].filter(Boolean).join(" · "));
    setText(hosts, patterns?.join(", ") ?? "–");
    setText(when, use ? moment(use.time) : isWhole ? "No use on record" : "Searching…");
    setText(where, use ? `${use.sandbox} → ${use.host}` : "");
  };
  return [make("li", "row", make("span", "stack", make("strong", "", name), about), hosts, make("span", "stack", when, where), toUses), update];
}

function render(held) {
  const keys = new Set(held.map((each) => each.key));
  const gone = [...uses.values()].filter((use) => !keys.has(use.key)).sort((a, b) => (a.time < b.time ? 1 : -1));
  for (const use of gone.splice(MOST_GONE)) uses.delete(use.key);
  const all = [...held, ...gone].map((each) => ({ ...each, use: uses.get(each.key) }));
  sync(list, all, (each) => each.key, row);
  setText(byId("credentials-count"), number(held.length));
  byId("no-credentials").hidden = all.length > 0;
}

async function step() {
  if (address.view !== "credentials") return;
  const held = await get("console/credentials");
  do {
    await readSpan();
    render(held);
  } while (pass && address.view === "credentials");
}

export function start() {
  onGo(repeat(2000, step));
}
