// What has been typed into a thread's questions. It outlives a reload, and a question that closes unanswered.

import { keep, recall } from "../base/kept.js";

/** By the prompt's id: `values` for its fields, and as `text` what was written in words. */
export const typedIn = (sessionId) => recall(`typed ${sessionId}`) ?? {};

export function forgetTyped(sessionId, promptId) {
  const { [promptId]: _, ...rest } = typedIn(sessionId);
  keep(`typed ${sessionId}`, Object.keys(rest).length ? rest : null);
}

/** Fills a question's form as it was left, and keeps it from now on. A secret is never stored. */
export function keepTyped(sessionId, promptId, form) {
  const fields = [...form.querySelectorAll("input:not([type=password]), select")];
  const property = (field) => (["checkbox", "radio"].includes(field.type) ? "checked" : "value");
  const isWritten = (field) =>
    field.matches("input:not([type=checkbox], [type=radio])") && field.value !== field.defaultValue;
  typedIn(sessionId)[promptId]?.values.forEach((value, index) => {
    fields[index][property(fields[index])] = value;
    fields[index].dispatchEvent(new Event("change", { bubbles: true }));
  });
  form.addEventListener("input", () => {
    const values = fields.map((field) => field[property(field)]);
    const text = Array.from(fields.filter(isWritten), ({ value }) => value).join("\n");
    keep(`typed ${sessionId}`, { ...typedIn(sessionId), [promptId]: { values, text } });
  });
}
