// One record in full: why it was denied, and the button that allows it.

import { address, go, onGo } from "./address.js";
import { get, post } from "./api.js";
import { button, byId, make, setText, showText } from "./dom.js";
import { call, operations, place, tokens, verdict } from "./format.js";
import { overview } from "./overview.js";
import { showFailure } from "./status.js";

// For each reason: what happened, and what to do where no button can help.
const REASONS = {
  rule: ["A rule denies this host."],
  "no-rule": ["No rule allows this host, and what no rule allows is denied."],
  "http-rule": ["The host is allowed, but its HTTP rules do not allow this request."],
  approval: ["A rule asks a person about this call, and it was not approved.", "The next such call asks again."],
  "unknown-protocol": ["The connection was neither TLS nor HTTP.", "Other protocols need a rule with a port and `protocol: tcp`."],
  "address-guard": ["The host has an address that no sandbox may reach.", "An admin can open one service with `stockade tunnel add`."],
  "name-mismatch": ["The call named one host, and then another.", "No rule allows that: it could hide where a call goes."],
  "not-upstream": ["The forward proxy was asked for a host that is not routed upstream.", "Give the host's rule `transport: upstream`."],
  "policy-unresolved": ["The sandbox's policy could not be worked out.", "Give it one with `stockade sandbox update --policy`."],
  unauthenticated: ["The caller had no valid credential, or asked for more than its role allows."],
  "insecure-credential": ["A credential would have been exposed.", "Call the host over HTTPS, and not with TRACE."],
  "foreign-credential": ["The request held a key that is not this sandbox's, on a credential's host.", "If that is meant, give the host's rule `foreign-credentials: allow`."],
  "origin-tls": ["The host's certificate did not verify.", "If its CA is your own, name it in STOCKADE_EXTRA_CA."],
  malformed: ["The call was invalid or ambiguous, so it could not be judged."],
  limit: ["The call went beyond one of the sandbox's bounds."],
  rate: ["The rule's rate was used up.", "Such calls pass again by themselves. For more of them, raise the `rate` that is named below."],
  budget: ["The sandbox has used up its budget of tokens.", "Raise it with `stockade sandbox update --budget`, and in the `budget` of any rule for this host."],
  halted: ["Stockade was halted.", "Calls pass again once an admin resumes."],
};
const NEW_POLICY = "Then give the sandbox that policy with `stockade sandbox update --policy`.";
const FIELDS = {
  detail: "Detail", api: "Model API", models: "Model", tools: "Provider's tools", tokens: "Tokens", graphql: "GraphQL", mcp: "MCP",
  rule: "Rule", sandbox: "Sandbox", owner: "Owner", actor: "Actor", time: "Time", latest: "Latest", status: "Status",
  credentials: "Injected", transport: "Transport", count: "Count", policy: "Policy", seq: "Record", facts: "Facts",
};

const RECORD_TEXT = 1024; // Characters in a record's `path`. A denial's facts have more of it.

const dialog = byId("details");
const listeners = [];
let current;
let isClosing = false;

export const onAllowed = (listener) => listeners.push(listener);
export const offersFor = (record) => remedy(record)[1];

const wholePath = ({ path, facts }) => path && path + (facts?.path_rest ?? "");
const isCut = ({ path, facts }) => path?.length >= RECORD_TEXT && (!facts?.path_rest || Boolean(facts.truncated));

// The key of the rules that denied a request for what its body asked. An exception does not lift those.
const deniedByBody = ({ reason, facts }) => reason === "http-rule" && (facts?.operations?.language ?? (facts?.model && "model"));

function changeOfPolicy(key, { facts, rule }) {
  const { cause, name } = facts.denial ?? {};
  if (key === "model" && name) return `List ${name} under \`${cause === "model-tool" ? "tools" : "models"}\` in the rule that is named below.`;
  if (name) return `Add an entry that allows ${name} under \`${key}\`, in the policy's rule or \`include\` for this host.`;
  return `Remove or narrow ${rule}.`;
}

function why(record) {
  if (record.reason === "approval" && record.actor) return `${record.actor} denied this call.`;
  const key = deniedByBody(record);
  return key ? `The host is allowed, but its \`${key}\` rules do not allow what this request asks for.` : (REASONS[record.reason]?.[0] ?? record.reason);
}

function factsByName({ facts }) {
  const { model, usage, operations: listed, path_rest: _, ...others } = facts ?? {};
  const named = { api: model?.api, models: model?.models?.join(", "), tools: model?.tools?.join(", "), tokens: usage && tokens(usage) };
  return { ...named, [listed?.language]: operations(facts), facts: Object.keys(others).length && JSON.stringify(others) };
}

// What to say, and which calls to offer a button for.
function remedy(record) {
  if (!["rule", "no-rule", "http-rule"].includes(record.reason) || !record.host) return [REASONS[record.reason]?.[1] ?? "", []];
  if (record.facts?.denial?.by_ceiling) return ["An admin can change that with `stockade policy ceiling`.", []];
  if (overview.role === "auditor") return ["An auditor only reads.", []];
  const key = deniedByBody(record);
  if (key) return [`No exception can allow it. ${changeOfPolicy(key, record)} ${NEW_POLICY}`, []];
  const { host, port, method } = record;
  const offers = method && !isCut(record) ? [["Allow this request", { host, port, method, path: wholePath(record) }]] : [];
  if (!port) {
    const advice = "A lookup does not say which call was wanted. If you allow only the lookup, that call then shows here, denied.";
    return [advice, [["Allow this lookup", { host, port }], ["Allow HTTPS to this host", { host, port: 443 }]]];
  }
  if (record.reason !== "http-rule" || record.rule?.startsWith("exception ")) offers.push(["Allow this host and port", { host, port }]);
  if (isCut(record)) return ["Its path is too long for a record, so this request cannot be allowed by itself. An HTTP rule with a wildcard can allow it.", offers];
  return [`Allowing it makes an exception for ${record.sandbox} alone, until that is taken back or it is given a new policy.`, offers];
}

async function allow(record, wanted) {
  const said = byId("allowed");
  const path = wanted.path?.replace(/(?<=^.{100}).+/, "…"); // The title has all of it.
  const what = wanted.method ? `${wanted.method} ${place(wanted)}${path}` : place(wanted);
  // By id, since another sandbox may have the name by now.
  const failure = await post(`sandboxes/${encodeURIComponent(record.sandbox_id)}/allow`, wanted).then(() => null, (error) => error);
  if (!failure) listeners.forEach((listener) => listener(record));
  if (record !== current || !dialog.open) return failure && showFailure(`${place(wanted)} was not allowed: ${failure.message}`);
  said.className = failure ? "failure" : "success";
  if (failure) return setText(said, failure.status === 404 ? `${record.sandbox} has been deleted.` : failure.message);
  setText(said, `${record.sandbox} may now ${wanted.port ? "call" : "look up"} ${what}.`);
  byId("allowing").replaceChildren();
  said.focus();
}

function render(record) {
  byId("details-verdict").replaceChildren(verdict(record), " ", make("span", "quiet", record.verdict === "deny" && record.reason));
  byId("details-title").replaceChildren(...call({ ...record, path: wholePath(record), detail: null }), isCut(record) ? "…" : "");
  byId("why").hidden = record.verdict !== "deny";
  const [advice, offers] = remedy(record);
  setText(byId("why-reason"), why(record));
  showText(byId("why-advice"), advice);
  setText(byId("allowed"), "");
  byId("allowing").replaceChildren(...offers.map(([label, wanted], at) => button(at ? "" : "primary", () => allow(record, wanted), label)));
  const values = { ...record, count: record.count > 1 && record.count, latest: record.latest !== record.time && record.latest, ...factsByName(record) };
  const given = Object.keys(FIELDS).filter((name) => values[name]);
  byId("fields").replaceChildren(...given.flatMap((name) => [make("dt", "quiet", FIELDS[name]), make("dd", "", String(values[name]))]));
  dialog.showModal();
}

export function open(record) {
  current = record;
  go({ record: String(record.seq) }, { step: "record" });
}

// As Back does, if that leads to the view behind it.
function close() {
  if (!address.record || isClosing) return;
  isClosing = true;
  if (history.state === "record") history.back();
  else go({ record: "" }, { replace: true });
}

async function follow() {
  const wanted = address.record;
  isClosing = false;
  if (!wanted) return dialog.close();
  if (wanted !== String(current?.seq)) {
    const seq = Number(wanted);
    const page = await get("console/records", { after: seq - 1, before: seq + 1 }).catch((error) => error);
    if (wanted !== address.record) return;
    current = page.records?.find((record) => record.seq === seq);
    if (!current) {
      showFailure(page.message ?? "There is no such record. It may be another user's, or older than the trail is kept.");
      return go({ record: "" }, { replace: true });
    }
  }
  render(current);
}

export function start() {
  onGo(follow);
  byId("details-close").onclick = close;
  dialog.oncancel = (event) => {
    event.preventDefault();
    close();
  };
  dialog.onclose = () => dialog.open || close(); // A browser may close it without asking.
}
