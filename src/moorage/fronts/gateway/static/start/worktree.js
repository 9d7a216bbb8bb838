// The choice of a worktree for a new thread. It outlives a reload.

import { h } from "../base/dom.js";
import { keep, recall } from "../base/kept.js";
import { labelled } from "./settings.js";

const KEY = "new worktree";

/** `isUsual` says whether the configuration gives a worktree to a thread for which nothing is chosen. */
export function worktreeFields(isUsual) {
  let { choice = "", name = "" } = recall(KEY) ?? {};
  const options = [h("option", { value: "no" }, "This checkout"), h("option", { value: "yes" }, "A worktree")];
  const select = h("select", { onchange: () => remember((choice = select.value)) }, options);
  const input = h("input", { value: name, placeholder: "Any", spellcheck: "false", autocapitalize: "off" });
  const nameField = labelled("Worktree's name", input);
  input.addEventListener("input", () => remember((name = input.value)));

  function remember() {
    keep(KEY, { choice, name });
    draw();
  }

  function draw() {
    select.value = choice || (isUsual() ? "yes" : "no");
    nameField.hidden = select.value === "no";
  }

  function value() {
    if (select.value === "yes") return name.trim() || true;
    return choice ? false : null; // which leaves it to the configuration
  }

  draw();
  return { fields: [labelled("Works in", select), nameField], draw, value, forget: () => keep(KEY, null) };
}
