// A dialog that shows what an action would do, and then does exactly that.

import { unarm } from "../base/clicks.js";
import { button, fill, h } from "../base/dom.js";
import { visible } from "../base/text.js";
import { tell } from "../base/told.js";
import { Disconnected } from "../connection/gateway.js";

const UNKNOWN = "The connection was lost, so this may or may not have been done. Look again when it is back.";

/** A list under a heading, or nothing if it is empty. */
export const section = (heading, items, line, style = "") =>
  items.length > 0 &&
  h(
    `section${style}`,
    h("h3", heading),
    h(
      "ul",
      items.map((item) => h("li", line(item))),
    ),
  );

export const pathLine = (path, remark) => [h("code.path", visible(path)), remark && h("span.faint", visible(remark))];

/**
 * Opens the dialog in `parent`, and returns a function that makes it look again.
 * `look()` gives the `body` to show and, if something can be done, `act` with its `label`. `options` stay above it.
 */
export function preview(parent, { title, options, look }) {
  const [body, actions] = [h("div.preview-body", h("p.faint", "Looking…")), h("fieldset")];
  const problem = h("p.problem", { role: "alert" });
  const cancel = button("Cancel", () => dialog.close());
  const choices = h("fieldset.choices", options);
  const oncancel = (event) => cancel.disabled && event.preventDefault();
  const dialog = h(
    "dialog.preview",
    { "aria-label": title, oncancel, onclose: () => dialog.remove() },
    [h("h2", title), choices, body, problem],
    h("footer", cancel, actions),
  );
  let lastLook = 0;

  async function lookAgain(failure = "") {
    const thisLook = ++lastLook;
    fill(actions); // its button would carry out what was shown before
    const found = await look().catch((error) => ({ error }));
    if (thisLook !== lastLook) return;
    const focused = body.contains(document.activeElement) && document.activeElement;
    fill(body, found.body);
    if (focused) focused.focus();
    problem.textContent = failure || (found.error?.message ?? "");
    cancel.textContent = found.act ? "Cancel" : "Close";
    if (found.act) unarm(fill(actions, button(found.label, () => carryOut(found.act), ".primary")));
    else if (found.error) fill(actions, button("Look again", () => lookAgain()));
  }

  async function carryOut(act) {
    const setBusy = (isBusy) => (actions.disabled = choices.disabled = cancel.disabled = body.inert = isBusy);
    setBusy(true);
    try {
      await act();
      dialog.close();
    } catch (error) {
      const failure = error instanceof Disconnected ? UNKNOWN : error.message;
      setBusy(false);
      if (dialog.open && dialog.isConnected) lookAgain(failure);
      else tell(failure);
    }
  }

  parent.append(dialog);
  dialog.showModal();
  cancel.focus();
  lookAgain();
  return () => lookAgain();
}
