// A card for each sandbox, with its state and its use of resources. Pressing one filters by it, and its link
// leads to its own page.

import { link } from "./address.js";
import { get, repeat } from "./api.js";
import { button, byId, isAimedAt, make, rove, setText, showText, sync } from "./dom.js";
import { filters, onChange, toggle } from "./filters.js";
import { number, size } from "./format.js";

const FOUND_BY_EYE = 8;

const list = byId("sandboxes");
const settle = rove(list);
let latest;
let searched = "";
let askNow;

function meter(label) {
  const [figure, fill] = [make("span", "figure"), make("span")];
  const element = make("span", "meter", make("span", "quiet", label), figure, make("span", "track", fill));
  const update = (used, most, format, suffix = "") => {
    setText(figure, used === null ? "–" : format(used) + suffix);
    element.title = most ? `${label}: at most ${format(most)}` : "";
    const share = used && most ? Math.min(used / most, 1) : 0;
    fill.style.width = `${100 * share}%`;
    fill.className = share > 0.9 ? "deny" : "allow";
  };
  return { element, update };
}

function card({ id, name, owner, image }) {
  const [state, notes] = [make("span"), make("span", "notes")];
  const [cpu, memory, disk, pids] = ["CPU", "Memory", "Disk", "Processes"].map(meter);
  const tokens = meter("Tokens");
  tokens.element.classList.add("wide");
  const meters = make("span", "meters", ...[cpu, memory, disk, pids, tokens].map((each) => each.element));
  const head = make("span", "title", make("strong", "clip", name), state);
  const element = button("card", () => toggle("sandbox", name), head, make("span", "quiet clip about", `${owner} · ${image}`), meters, notes);
  const item = make("li", "", element, Object.assign(link("manage", { view: "sandbox", id }, "Manage"), { ariaLabel: `Manage ${name}` }));
  let before = null;

  item.measure = (usage) => {
    const { limits } = item.sandbox;
    const now = usage && { at: performance.now() / 1000, spent: usage.cpu_seconds };
    if (!now || !before || now.at - before.at > 1) {
      const cores = now && before ? Math.max(now.spent - before.spent, 0) / (now.at - before.at) : null;
      cpu.update(cores, limits.millicpu / 1000, (amount) => `${Math.round(100 * amount)}%`);
      before = now;
    }
    memory.update(usage?.memory ?? null, limits.memory, size);
    disk.update(usage?.disk ?? null, limits.disk, size);
    pids.update(usage?.pids ?? null, latest.asks_usage ? null : limits.pids, number);
  };
  const update = (sandbox) => {
    const hasChanged = item.sandbox?.state !== sandbox.state;
    item.sandbox = sandbox;
    state.className = `state ${sandbox.state}`;
    setText(state, sandbox.state);
    showText(notes, sandbox.notes.join("\n"));
    const { tokens: used, budget } = sandbox;
    const total = used.input + used.output;
    tokens.element.hidden = !(used.calls || budget);
    tokens.update(total, budget, number, budget ? ` of ${number(budget)}` : "");
    meters.hidden = sandbox.state !== "running";
    if (hasChanged || !latest.asks_usage) item.measure(sandbox.usage);
    if (hasChanged && latest.asks_usage) queueMicrotask(askNow);
  };
  return [item, update];
}

function markChosen() {
  for (const item of list.children) item.firstChild.ariaPressed = item.sandbox.name === filters.sandbox;
}

function isInSight(item) {
  const [own, frame] = [item.getBoundingClientRect(), list.getBoundingClientRect()];
  return own.bottom > Math.max(frame.top, 0) && own.top < Math.min(frame.bottom, innerHeight) && own.right > frame.left && own.left < frame.right;
}

// On a cluster each answer costs a command in a pod, so only the cards in sight are asked for, one at a time.
async function askUsage() {
  if (!latest?.asks_usage) return;
  for (const item of [...list.children].filter((each) => each.sandbox.state === "running" && isInSight(each))) {
    item.measure(await get(`sandboxes/${item.sandbox.id}/usage`).catch(() => null)); // It may have just ended.
  }
}

export function render(overview) {
  latest = overview;
  const { sandboxes, matching } = overview;
  const search = byId("sandbox-name");
  sync(list, sandboxes, (sandbox) => sandbox.id, card, { mayMove: search.value !== searched });
  searched = search.value;
  settle();
  markChosen();
  setText(byId("sandboxes-count"), matching > sandboxes.length ? `${sandboxes.length} of ${number(matching)}` : number(matching));
  search.hidden &&= matching <= FOUND_BY_EYE || isAimedAt(list);
  byId("no-sandboxes").hidden = matching > 0 || Boolean(search.value);
}

export function start() {
  onChange(markChosen);
  askNow = repeat(5000, askUsage);
}
