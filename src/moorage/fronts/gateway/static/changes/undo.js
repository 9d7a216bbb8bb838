// The dialog that takes back a thread's changes, or its last undo.

import { h } from "../base/dom.js";
import { counted } from "../base/text.js";
import { Disconnected } from "../connection/gateway.js";
import { pathLine, preview, section } from "./preview.js";

const ACTIONS = {
  restore: "comes back",
  delete: "is deleted",
  revert: "goes back",
  merge: "goes back, and keeps others' changes",
};

const checkbox = (onchange, ...label) => h("label", h("input", { type: "checkbox", onchange }), label);
const remark = ({ path, reason }) => pathLine(path, reason);

function certainPaths({ files, conflicts, uncertain }) {
  const unsure = new Set(uncertain);
  return [...files, ...conflicts].map(({ path }) => path).filter((path) => !unsure.has(path));
}

/** The message that began a turn, which may be further back than the transcript goes. */
async function firstMessage(live, turnId) {
  let [found, before] = [undefined, undefined];
  do {
    const { messages, earlier } = await live.messagesBefore(before);
    const own = messages.filter(({ admission_id }) => admission_id === turnId);
    found = own.find(({ role }) => role === "user") ?? found;
    before = found && messages[0]?.admission_id !== turnId ? null : earlier;
  } while (before);
  return found;
}

function titleFor({ turn, path, redo }) {
  if (redo) return "Take back the last undo";
  const what = path ? "this thread's changes to one file" : "this thread's changes";
  return `Undo ${what}${turn ? ` from turn ${turn.number} on` : ""}`;
}

/**
 * `scope` may have a `turn` to begin at, one `path` with `isUncertain`, or `redo`, and has the thread's `first` turn.
 * `done` is given a sentence, and `giveBack` the message that a rewind took out first.
 */
export function openUndo(parent, live, scope, { done, giveBack }) {
  const { turn, path, isUncertain, redo, first } = scope;
  const named = new Set();
  /** The box of each uncertain file. It is used again, so that it keeps the focus. */
  const boxes = new Map();
  const rewindBox = !path && !redo && (turn || first) && checkbox(() => lookAgain(), "Rewind the conversation too");

  function boxFor(each) {
    const onchange = ({ target }) => {
      named[target.checked ? "add" : "delete"](each);
      lookAgain();
    };
    return checkbox(onchange, pathLine(each));
  }

  async function look() {
    const rewind = Boolean(rewindBox && rewindBox.control.checked);
    const from = turn ?? (rewind ? first : undefined);
    const params = { from_turn: from?.number, redo, rewind };
    if (path) params.paths = [path];
    const whole = await live.call("session.undo", params);
    const { uncertain, left_out } = whole;
    for (const each of named) if (!uncertain.includes(each)) named.delete(each);
    if (rewindBox) rewindBox.control.disabled = named.size > 0;
    // Once one file is named, only named ones are undone.
    if (named.size) params.paths = [...certainPaths(whole), ...named];
    const { plan, files, conflicts, turns } = named.size ? await live.call("session.undo", params) : whole;
    for (const each of uncertain) if (!boxes.has(each)) boxes.set(each, boxFor(each));
    for (const [each, { control }] of boxes) Object.assign(control, { disabled: rewind, checked: named.has(each) });
    const how = rewind ? "which a rewind leaves as they are" : "which stay unless you tick them";
    const body = [
      section("Nothing can be undone, because of these conflicts", conflicts, remark, ".conflicts"),
      !conflicts.length && section(counted(files.length, "file"), files, (it) => pathLine(it.path, ACTIONS[it.action])),
      !plan && !conflicts.length && h("p", redo ? "There is no undo to take back." : "There is nothing to undo."),
      section(`Uncertain changes, ${how}`, uncertain, (each) => boxes.get(each)),
      isUncertain && h("p.caution", "This includes changes that something else may have made."),
      section("Not recorded, so these stay as they are", left_out, remark),
      plan && turns > 0 && h("p", `The conversation loses ${counted(turns, "turn")}, from turn ${from.number} on.`),
    ];
    async function act() {
      const message = rewind ? await firstMessage(live, from.turn_id) : undefined;
      try {
        await live.call("session.undo", { ...params, plan });
      } catch (error) {
        if (message && error instanceof Disconnected) giveBack(message); // its turn may be gone
        throw error;
      }
      if (message) giveBack(message);
      const what = [counted(files.length, "file"), turns > 0 && counted(turns, "turn")].filter(Boolean).join(" and ");
      done(redo ? `The undo of ${what} is taken back.` : `Undid ${what}.`);
    }
    return { body, label: redo ? "Redo" : rewind ? "Undo and rewind" : "Undo", act: plan && act };
  }

  const lookAgain = preview(parent, { title: titleFor(scope), options: rewindBox, look });
}
