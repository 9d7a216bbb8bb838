// Changes to files.

import { button, h } from "../base/dom.js";
import { counted, visible, within } from "../base/text.js";

const LINES_AT_ONCE = 500;
const HUNK = /^@@ -\d+(?:,\d+)? \+(\d+)/;
const ROWS = { "+": "div.added", "-": "div.removed", "@": "div.hunk", "\\": "div.hunk" };
const VERBS = { add: "new", delete: "deleted" };

const linesOf = (text) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []);

/** The diff of a file that is added or deleted is its whole text. */
function markedLines({ kind, diff }) {
  const mark = { add: "+", delete: "-" }[kind] ?? "";
  return linesOf(diff).map((line) => mark + line);
}

function rows(lines, firstNumber) {
  let number = firstNumber;
  let shown = 0;
  const row = (line) => {
    const hunk = HUNK.exec(line);
    if (hunk) number = Number(hunk[1]);
    const isInNewFile = number !== null && !"-@\\".includes(line[0]);
    const markLength = "+- ".includes(line[0]) ? 1 : 0;
    const parts = [h("span.mark", line.slice(0, markLength)), h("span", visible(line.slice(markLength)))];
    return h(ROWS[line[0]] ?? "div", { "data-line": isInNewFile ? number++ : "" }, parts);
  };
  const more = button("", showMore, ".quiet");
  const element = h("div.diff", more);
  function showMore() {
    more.before(...lines.slice(shown, (shown += LINES_AT_ONCE)).map(row));
    if (shown >= lines.length) more.remove();
    else more.textContent = `Show more of the other ${counted(lines.length - shown, "line")}`;
  }
  showMore();
  return element;
}

export const diffLines = (text) => rows(linesOf(text), null);

export const lineCounts = (added, removed) =>
  h("span.tally", h("span.plus", `+${added}`), " ", h("span.minus", `−${removed}`));

export function tally(changes) {
  const lines = changes.flatMap(markedLines);
  const count = (mark) => lines.filter((line) => line[0] === mark).length;
  return lineCounts(count("+"), count("-"));
}

export function fileChanges(changes, cwd) {
  return changes.map((change) => {
    const path = within(cwd, change.path) + (change.moved_to ? ` → ${within(cwd, change.moved_to)}` : "");
    const head = h("div.file-name", h("span", visible(path)), h("span.faint", VERBS[change.kind]), tally([change]));
    return h("div.file", head, rows(markedLines(change), change.kind === "add" ? 1 : null));
  });
}
