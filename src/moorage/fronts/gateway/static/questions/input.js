// The fields for the model's own questions: its options, and an answer in the user's words.

import { h } from "../base/dom.js";
import { visible } from "../base/text.js";

/** An option and words may be given together, so that choosing one never discards what was typed. */
function field({ id, header, question, options, is_secret }, index) {
  const radios = (options ?? []).map(() => h("input", { type: "radio", name: `question-${index}` }));
  const label = is_secret ? "Your secret answer" : radios.length ? "Your own answer, or a remark" : "Your answer";
  const type = is_secret ? "password" : "text";
  const own = h("input", { type, placeholder: label, "aria-label": label, autocomplete: "off" });
  const chosen = () => radios.findIndex(({ checked }) => checked);
  const read = () => [options?.[chosen()]?.label, is_secret ? own.value : own.value.trim()].filter(Boolean);
  const check = () => own.setCustomValidity(read().length ? "" : "Answer this, or press Skip.");
  // A browser has no way to take back the choice of a radio button.
  let last = -1;
  const onclick = ({ target }) => {
    if (!radios.includes(target)) return;
    if (radios[last] === target) target.checked = false;
    target.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const oninput = () => {
    last = chosen();
    check();
  };
  const option = ({ label, description }, place) =>
    h("label.option", radios[place], h("span", visible(label), description && h("small", " ", visible(description))));
  const legend = h("legend", header && h("strong", visible(header), ": "), visible(question));
  check();
  const row = h("fieldset.asked", { onclick, oninput, onchange: oninput }, legend, options?.map(option), own);
  return { id, row, read };
}

/** The elements, and a function that gives the answers by the questions' ids. */
export function inputFields(questions) {
  const all = questions.map(field);
  return [all.map(({ row }) => row), () => Object.fromEntries(all.map(({ id, read }) => [id, read()]))];
}
