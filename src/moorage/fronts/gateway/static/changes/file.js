// One file of the Changes view. Its diff is built only while it is open.

import { button, fill, h } from "../base/dom.js";
import { visible } from "../base/text.js";
import { diffLines, lineCounts } from "../transcript/diff.js";

const KINDS = { add: "new", delete: "deleted" };
const UNCERTAIN = "Something else may have made this change, so it is undone only if you name the file.";

/** A file's name and size of change, as the parts of a line. */
export const fileFacts = ({ path, kind, added, removed, is_binary, is_uncertain }) => [
  h("code.path", visible(path)),
  is_uncertain && h("span.badge.uncertain", { title: UNCERTAIN }, "uncertain"),
  KINDS[kind] && h("span.faint", KINDS[kind]),
  is_binary ? h("span.faint", "binary") : lineCounts(added, removed),
];

/** Of git's headers, only those about modes say something that the file's line does not. */
function shownDiff({ diff, is_binary, is_cut }) {
  const start = diff.search(/^@@ /m);
  const headers = start < 0 ? diff : diff.slice(0, start);
  const modes = headers.match(/^(old mode|new mode|(new|deleted) file mode(?! 100644)) .*/gm);
  const otherwise = is_cut ? "The diff is too large to show." : is_binary ? "This file is binary." : "It has no lines.";
  if (start >= 0) return [modes && h("p.remark", modes.join(", ")), diffLines(diff.slice(start))];
  return h("p.remark", modes && !is_cut && !is_binary ? modes.join(", ") : otherwise);
}

/** `fetchAlone` gives the file with the diff that a large answer lacks. */
export function fileRow({ isOpen, fetchAlone, undo }) {
  const [summary, body] = [h("summary"), h("div")];
  const element = h("details.changed", { open: isOpen, ontoggle: drawBody }, summary, body);
  let [file, drawn] = [null, null];

  async function drawBody() {
    if (!element.open || drawn === file) return;
    const asked = (drawn = file);
    try {
      const whole = asked.is_cut ? ((await fetchAlone()) ?? asked) : asked;
      const undoButton = button("Undo this file…", () => undo(asked.is_uncertain), ".quiet");
      if (asked === file) fill(body, shownDiff(whole), h("footer", undoButton));
    } catch (error) {
      drawn = null;
      fill(body, h("p.remark.problem", error.message));
    }
  }

  function show(latest) {
    if (file && Object.keys(latest).every((key) => latest[key] === file[key])) return;
    file = latest;
    fill(summary, fileFacts(file));
    drawBody();
  }
  return { element, show };
}
