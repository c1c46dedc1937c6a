// Text reaches the page through this file, as text nodes. The content security policy refuses every way to make markup.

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

// Give a list one child for each item. `build` makes a child and returns it with the function that updates it.
// Children stay for as long as their key does, and so does the focus.
export function sync(list, items, keyOf, build) {
  const focused = document.activeElement;
  const known = new Map([...list.children].map((child) => [child.key, child]));
  const children = items.map((item) => {
    let child = known.get(keyOf(item));
    if (!child) {
      const [element, update] = build(item);
      child = Object.assign(element, { key: keyOf(item), update });
    }
    known.delete(child.key);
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
}

// A list of buttons is one stop for the Tab key, and the arrow keys move within it. Call what it returns after a sync.
export function rove(list) {
  const buttons = () => [...list.querySelectorAll("button")];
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
