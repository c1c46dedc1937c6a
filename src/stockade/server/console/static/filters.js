// The form and the chips that choose what the chart and the timeline show. The choice is kept in the address.

import { address, go, NO_FILTERS, onGo } from "./address.js";
import { serverNow } from "./api.js";
import { button, byId, make } from "./dom.js";

const form = byId("filters");
const FIELDS = ["text", "verdict", "show", "since"];
const CHIPS = ["sandbox", "host", "credential"];
const listeners = [];

const inForm = () => Object.fromEntries(FIELDS.map((name) => [name, form.elements[name].value.trim()]));

export let filters = NO_FILTERS; // Replaced by each change, never altered.

export const onChange = (listener) => listeners.push(listener);
export const toggle = (name, value) => go({ [name]: filters[name] === value ? "" : value });

// A period ends now, so its start moves on.
export const periodStart = ({ since }) => (since ? serverNow() - 1000 * parseInt(since, 10) : -Infinity);
export const asQuery = (own) => ({ ...own, since: own.since && new Date(periodStart(own)).toISOString() });

function follow() {
  for (const name of FIELDS) {
    const field = form.elements[name];
    if (field.value.trim() !== address[name]) field.value = address[name];
    if (field.selectedIndex === -1) field.value = NO_FILTERS[name];
  }
  const wanted = { ...inForm(), ...Object.fromEntries(CHIPS.map((name) => [name, address[name]])) };
  if (Object.entries(wanted).every(([name, value]) => filters[name] === value)) return;
  filters = wanted;
  byId("chips").replaceChildren(...CHIPS.filter((name) => filters[name]).map(chip));
  listeners.forEach((listener) => listener());
}

function chip(name) {
  const remove = () => {
    go({ [name]: "" });
    form.elements.verdict.focus();
  };
  const element = button("chip", remove, make("span", "quiet", name), make("span", "clip", filters[name]), "×");
  element.ariaLabel = `Remove the filter for the ${name} ${filters[name]}`;
  return element;
}

// A pasted URL may hold a key. No record has these parts, so they are kept out of the address and the history.
const withoutSecrets = (text) => text.replace(/(:\/\/)[^\s/?#]*@/g, "$1").replace(/(:\/\/[^\s?#]*)[?#]\S*/g, "$1");

export function start() {
  onGo(follow);
  let typing;
  form.oninput = (event) => {
    clearTimeout(typing);
    const change = (step) => go({ ...inForm(), text: withoutSecrets(inForm().text) }, { step });
    if (event.target.name === "text") typing = setTimeout(change, 200, "typing");
    else change(null);
  };
  form.onsubmit = (event) => event.preventDefault();
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.closest("input, dialog")) return;
    event.preventDefault();
    go({ view: "activity", id: "" });
    form.elements.text.select();
  });
}
