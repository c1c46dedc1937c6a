// Values as people read them.

import { make } from "./dom.js";

const CLOCK = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export const number = new Intl.NumberFormat().format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Lines of text, with the characters that are invisible, or turn its direction, spelt out.
export const spelt = (text) => text.replace(/(?![\n\t]|\r\n)[\p{C}\p{Zl}\p{Zp}]/gu, (each) => `\\u${each.codePointAt(0).toString(16).padStart(4, "0")}`);

export function moment(text) {
  const date = new Date(text);
  if (Number.isNaN(date.getTime())) return String(text);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date)}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function place({ host, port, method }) {
  if (!host) return port ? `port ${port}` : "";
  if (!port || (port === 443 && method)) return host;
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

export function tokens({ input = 0, output = 0, cached = 0, estimated = 0 }) {
  const parts = [`${number(input)} in${cached ? ` (${number(cached)} cached)` : ""}`, `${number(output)} out`, estimated && `of which ${number(estimated)} estimated`];
  return `${counted(input + output, "token")}: ${parts.filter(Boolean).join(", ")}`;
}

export const operations = (facts) => facts?.operations?.items?.map(({ kind, name }) => (kind === "tool" ? name : `${kind} ${name}`)).join(", ");

// What a request's body asked for. A question and a lasting approval name one operation.
function meaning({ facts, operation }) {
  const { models = [], tools = [] } = facts?.model ?? {};
  return spelt(operation || operations(facts) || [models.join(", "), tools.join(", ")].filter(Boolean).join(" with "));
}

// The parts of a call are set apart, so that a path cannot pass for a host.
export function call(what) {
  const isUsage = what.kind === "usage"; // It follows its request's record, and is no request.
  const verb = isUsage ? "usage" : (what.action ?? what.method ?? (what.kind === "dns" ? "lookup" : "connect"));
  const rest = !isUsage && (what.path ?? (what.action && what.detail));
  const meant = meaning(what);
  const parts = [make("span", "verb", verb), " ", make("span", "host", place(what)), rest && make("span", "path", rest)];
  return [...parts, meant && " ", meant && make("span", "meaning", meant)].filter(Boolean);
}

export function verdict(record) {
  if (record.kind === "usage") return make("span", "verdict act", "Used");
  const kind = record.verdict === "deny" ? "deny" : ["lifecycle", "admin"].includes(record.kind) ? "act" : "allow";
  return make("span", `verdict ${kind}`, { deny: "Denied", act: "Done", allow: "Allowed" }[kind]);
}
