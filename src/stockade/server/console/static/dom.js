// Text reaches the page through this file, as text nodes. The content security policy refuses every way to make markup.

const MOST_GONE = 20; // Rows that stay, for the pointer's sake, before new ones have to wait.

export const byId = (id) => document.getElementById(id);

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

export function button(className, onclick, ...children) {
  return Object.assign(make("button", className, ...children), { type: "button", onclick });
}

// Only when it differs: else a selection would be lost, and a screen reader would repeat an alert.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function showText(element, text) {
  setText(element, text);
  element.hidden = !text;
}

// After a tap, :hover stays where the finger was.
let hasPointer = false;
addEventListener("pointerover", (event) => (hasPointer = event.pointerType !== "touch"));

export const isAimedAt = (element) => hasPointer && element.matches(":hover");

function childFor(item, key, build) {
  const [element, update] = build(item);
  return Object.assign(element, { key, update });
}

// Children are updated in place, and one whose item is gone is only marked. New ones come at the end, or not yet.
function syncInPlace(list, items, keyOf, build, grows) {
  const unseen = new Map(items.map((item) => [keyOf(item), item]));
  const last = items.findIndex((item) => keyOf(item) === list.lastElementChild.key);
  const heights = [...list.children].map((child) => child.getBoundingClientRect().height);
  [...list.children].forEach((child, at) => {
    child.style.minHeight ||= `${heights[at]}px`;
    child.classList.toggle("gone", !unseen.has(child.key));
    if (unseen.has(child.key)) child.update?.(unseen.get(child.key));
    unseen.delete(child.key);
  });
  for (const item of grows ? items : last < 0 ? [] : items.slice(last + 1)) {
    if (list.childElementCount < items.length + MOST_GONE && unseen.delete(keyOf(item))) {
      list.appendChild(childFor(item, keyOf(item), build)).update?.(item);
    }
  }
  return unseen.size;
}

// Give a list one child for each item. `build` makes a child and returns it with the function that updates it.
// Children stay for as long as their key does, and so does the focus.
//
// Nothing moves in a list that the pointer is over, or a click could land on another row than it was aimed at. Returns
// how many items that holds back. `mayMove`: the user has asked for other rows. `grows`: new ones never wait.
export function sync(list, items, keyOf, build, { mayMove = false, grows = false } = {}) {
  if (!mayMove && list.childElementCount && isAimedAt(list)) return syncInPlace(list, items, keyOf, build, grows);
  const focused = document.activeElement;
  const known = new Map([...list.children].map((child) => [child.key, child]));
  const children = items.map((item) => {
    const child = known.get(keyOf(item)) ?? childFor(item, keyOf(item), build);
    known.delete(child.key);
    child.classList.remove("gone");
    child.style.minHeight = "";
    child.update?.(item);
    return child;
  });
  known.forEach((child) => child.remove());
  let next = list.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else list.insertBefore(child, next);
  }
  if (focused !== document.activeElement && list.contains(focused)) focused.focus({ preventScroll: true });
  return 0;
}

// A list of buttons is one stop for the Tab key, and the arrow keys move within it. Call what it returns after a sync.
export function rove(list) {
  const buttons = () => [...list.querySelectorAll("button, a")];
  const settle = () => {
    const all = buttons();
    const stop = all.includes(document.activeElement) ? document.activeElement : all[0];
    for (const each of all) each.tabIndex = each === stop ? 0 : -1;
  };
  list.addEventListener("focusin", settle);
  list.addEventListener("keydown", (event) => {
    const all = buttons();
    const at = all.indexOf(document.activeElement);
    const to = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: all.length - 1 };
    if (!(event.key in to) || event.altKey) return;
    event.preventDefault();
    all[to[event.key]]?.focus();
  });
  return settle;
}

let toastTimer;

export function toast(text) {
  setText(byId("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(byId("toast"), ""), 6000);
}
