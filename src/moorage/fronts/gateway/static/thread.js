// The view of one thread.

import { arrange, h, speak } from "./dom.js";
import { gateway } from "./gateway.js";
import { Header } from "./header.js";
import { LiveThread } from "./live.js";
import { Notes } from "./notes.js";
import { unsent } from "./outbox.js";
import { question } from "./questions.js";
import { Sending } from "./sending.js";
import { Transcript } from "./transcript.js";

const SPOKEN_LENGTH = 600;

export class ThreadView {
  #live;
  #transcript;
  #header;
  #notes;
  #sending;
  #cards = new Map();
  #questions = h("div.questions");

  /** `listed` gives what the list knows of the thread. */
  constructor(id, listed, signal) {
    this.#transcript = new Transcript((before) => this.#notes.attempt(this.#live.messagesBefore(before)), signal);
    const view = {
      changed: () => this.#draw(),
      subscribed: () => this.#sending.flush(),
      gone: () => this.#sending.takeBack(unsent(id)),
      warn: (text) => this.#notes.warn(text),
      ended: ({ outcome, text, error }) => speak(`Turn ${outcome}. ${(error ?? text ?? "").slice(0, SPOKEN_LENGTH)}`),
    };
    this.#live = new LiveThread(id, this.#transcript, view, signal);
    this.#notes = new Notes(this.#live, {
      takeBack: (inputs) => this.#sending.takeBack(inputs),
      giveBack: (input) => this.#sending.giveBack(input),
    });
    this.#header = new Header(this.#live, listed, this.#notes);
    this.#sending = new Sending(this.#live, this.#transcript, this.#notes);
    this.element = h(
      "div.view.thread",
      this.#header.element,
      this.#transcript.element,
      h("div.dock.column", this.#notes.element, this.#questions, this.#sending.element),
    );
    this.#draw();
    if (gateway.isOpen) this.#live.resume();
  }

  interrupt() {
    this.#sending.interrupt();
  }

  #draw() {
    const { state, problem } = this.#live;
    this.#header.draw();
    this.#sending.draw();
    this.#notes.draw();
    if (state)
      this.#transcript.markAsking(
        state.admission_id,
        state.prompts.map((prompt) => prompt.tool_call_id),
      );
    this.#drawQuestions(problem ? [] : (state?.prompts ?? []));
  }

  // A card stays as it is while its question is open, since it may hold a half-filled form.
  #drawQuestions(prompts) {
    const earlier = this.#cards;
    const hadFocus = this.#questions.contains(document.activeElement);
    this.#cards = new Map(
      prompts.map((prompt) => [prompt.prompt_id, earlier.get(prompt.prompt_id) ?? this.#card(prompt)]),
    );
    arrange(this.#questions, [...this.#cards.values()]);
    if (!earlier.has(prompts[0]?.prompt_id)) this.#questions.scrollTop = 0;
    if (hadFocus && !this.#questions.contains(document.activeElement)) {
      (this.#questions.firstElementChild ?? this.element.querySelector(".scroller")).focus();
    }
  }

  #card(prompt) {
    const { admission_id, info } = this.#live.state;
    const { prompt_id, execution_generation, tool_call_id } = prompt;
    const respond = (method, answer) =>
      this.#notes.attempt(this.#live.call(method, { prompt_id, execution_generation, ...answer }));
    const card = question(
      prompt,
      this.#transcript.find({ role: "tool", admission_id, tool_call_id }),
      info.cwd,
      respond,
    );
    speak(`${card.getAttribute("aria-label")} ${(prompt.command || prompt.description || "").slice(0, SPOKEN_LENGTH)}`);
    return card;
  }
}
