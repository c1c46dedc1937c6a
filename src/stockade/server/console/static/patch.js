// A held change's patch, with what comes and what goes in their colours.

import { button, make } from "./dom.js";
import { number } from "./format.js";

const FOLDED_LINES = 300; // An agent decides how long a patch is, and so how slow the page would be.
const FOLDED_CHARACTERS = 30_000;
const LOOKS = { "+": "comes", "-": "goes", "@": "quiet" };

// Neighbours of one kind share an element.
function coloured(lines) {
  const header = lines.findIndex((line) => /^[-+@]/.test(line));
  const hasHeader = lines[header]?.startsWith("--- ") && lines[header + 1]?.startsWith("+++ ");
  const blocks = [];
  lines.forEach((line, at) => {
    const look = hasHeader && at <= header + 1 ? "quiet" : (LOOKS[line[0]] ?? "");
    if (blocks.at(-1)?.look !== look) blocks.push({ look, text: "" });
    blocks.at(-1).text += `${line}\n`;
  });
  const all = document.createDocumentFragment();
  for (const { look, text } of blocks) all.append(make("span", look, text));
  return all;
}

// `shownInFull` is called once all of it is on the page.
export function patch(text, shownInFull) {
  const lines = text ? text.slice(0, -1).split("\n") : ["(its content cannot be shown)"];
  const view = make("pre", "patch");
  const unfold = () => {
    view.replaceChildren(coloured(lines));
    more.remove();
    if (text) shownInFull();
  };
  const more = button("plain more", unfold, `Show all ${number(lines.length)} lines`);
  const element = make("div", "", view, more);
  if (lines.length <= FOLDED_LINES && text.length <= FOLDED_CHARACTERS) unfold();
  else view.append(coloured(text.slice(0, FOLDED_CHARACTERS).split("\n", FOLDED_LINES)));
  return element;
}
