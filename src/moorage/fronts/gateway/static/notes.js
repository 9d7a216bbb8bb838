// The lines above a thread's composer: warnings, and messages that the model has not seen yet.

import { button, h, listIn } from "./dom.js";
import { unsent } from "./outbox.js";

const MOST_WARNINGS = 3;

export class Notes {
  #live;
  #composer;
  #warnings = [];
  element = h("div.notes", { "aria-live": "polite" });
  #show = listIn(this.element, (note) => this.#note(note));

  /** `composer` has `takeBack(inputs)` and `giveBack(input)`. */
  constructor(live, composer) {
    this.#live = live;
    this.#composer = composer;
  }

  draw() {
    const { state, isSubscribed, problem, id } = this.#live;
    const isRunning = Boolean(isSubscribed && state.running);
    this.#show([
      ...(problem ? [{ label: "Closed", text: problem, isProblem: true }] : []),
      ...this.#warnings.map((text) => ({ label: "Warning", text, isWarning: true })),
      ...(isRunning ? this.#live.steers : []).map(({ text }, index) => ({ label: "Steering", text, index })),
      ...(state?.pending ?? [])
        .filter(({ status }) => status === "queued")
        .map(({ admission_id, text }) => ({ label: "Queued", text, admission_id })),
      ...(isSubscribed ? [] : unsent(id)).map((input) => ({ label: "Not sent yet", ...input })),
    ]);
  }

  warn(text) {
    this.#warnings = [...this.#warnings.filter((each) => each !== text), text].slice(-MOST_WARNINGS);
    this.draw();
  }

  attempt(work) {
    return work.catch((error) => this.warn(error.message));
  }

  #note({ label, text, admission_id, input_id, isWarning, isProblem }) {
    const dismiss = () => {
      this.#warnings = this.#warnings.filter((each) => each !== text);
      this.draw();
    };
    return h(
      isWarning || isProblem ? "div.note.warning" : "div.note",
      h("strong", label),
      h("span", text),
      admission_id &&
        button("Withdraw", () => this.attempt(this.#live.call("prompt.cancel", { admission_id })), ".quiet"),
      input_id && button("Withdraw", () => this.#composer.takeBack([{ input_id, text }]), ".quiet"),
      isWarning && button("Dismiss", dismiss, ".quiet"),
      isProblem && button("Reopen", () => this.#live.resume(), ".quiet"),
    );
  }
}
