// What the chart and the timeline show. It is kept in the address, so that it outlasts a reload.

import { button, byId, make } from "./dom.js";

const form = byId("filters");
const FIELDS = ["text", "verdict", "show", "since"];
const CHIPS = ["sandbox", "host"];
const listeners = [];

const inForm = () => Object.fromEntries(FIELDS.map((name) => [name, form.elements[name].value.trim()]));
const DEFAULTS = { ...inForm(), sandbox: "", host: "" };

export let filters = DEFAULTS; // Replaced by each change, never altered.

export const onChange = (listener) => listeners.push(listener);
export const toggle = (name, value) => change({ [name]: filters[name] === value ? "" : value });

function change(changes) {
  if (Object.entries(changes).every(([name, value]) => filters[name] === value)) return;
  filters = { ...filters, ...changes };
  const query = String(new URLSearchParams(Object.entries(filters).filter(([name, value]) => value !== DEFAULTS[name])));
  history.replaceState(null, "", query ? `?${query}` : location.pathname);
  byId("chips").replaceChildren(...CHIPS.filter((name) => filters[name]).map(chip));
  listeners.forEach((listener) => listener());
}

function chip(name) {
  const remove = () => {
    change({ [name]: "" });
    form.elements.verdict.focus();
  };
  const element = button("chip", remove, make("span", "quiet", name), make("span", "clip", filters[name]), "×");
  element.ariaLabel = `Remove the filter for the ${name} ${filters[name]}`;
  return element;
}

export function start() {
  const given = new URLSearchParams(location.search);
  for (const name of FIELDS.filter((each) => given.has(each))) {
    const field = form.elements[name];
    field.value = given.get(name);
    if (field.selectedIndex === -1) field.value = DEFAULTS[name];
  }
  change({ ...inForm(), ...Object.fromEntries(CHIPS.map((name) => [name, given.get(name) ?? ""])) });

  let typing;
  form.oninput = (event) => {
    clearTimeout(typing);
    typing = setTimeout(() => change(inForm()), event.target.name === "text" ? 200 : 0);
  };
  form.onsubmit = (event) => event.preventDefault();
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.closest("input, dialog")) return;
    event.preventDefault();
    form.elements.text.select();
  });
}
