// The view of one thread.

import { unarm } from "../base/clicks.js";
import { arrange, h, speak } from "../base/dom.js";
import { keep, recall } from "../base/kept.js";
import { Changes } from "../changes/changes.js";
import { openLanding } from "../changes/land.js";
import { refreshStandings } from "../changes/standings.js";
import { unsent } from "../composer/outbox.js";
import { gateway } from "../connection/gateway.js";
import { question } from "../questions/questions.js";
import { forgetTyped, keepTyped } from "../questions/typed.js";
import { Transcript } from "../transcript/transcript.js";
import { Commands } from "./commands.js";
import { Header } from "./header.js";
import { LiveThread } from "./live.js";
import { Notes } from "./notes.js";
import { Sending } from "./sending.js";

const SPOKEN_LENGTH = 600;

export class ThreadView {
  #live;
  #transcript;
  #header;
  #notes;
  #sending;
  #commands;
  #changes;
  #cards = new Map();
  #questions = h("div.questions");

  /** `listed` gives what the list knows of the thread. */
  constructor(id, listed, signal) {
    const source = {
      messagesBefore: (before) => this.#notes.attempt(this.#live.messagesBefore(before)),
      image: (params) => this.#live.call("session.image", params),
    };
    this.#transcript = new Transcript(source, signal);
    const view = {
      changed: () => this.#draw(),
      subscribed: () => {
        this.#sending.flush();
        this.#commands.refresh();
        this.#changes.refresh();
        this.#notes.checkLink();
      },
      gone: () => this.#sending.takeBack(unsent(id)),
      heard: (event) => {
        this.#notes.hear(event);
        this.#commands.hear(event);
        this.#changes.hear(event);
      },
      ended: ({ outcome, text, error }) => speak(`Turn ${outcome}. ${(error ?? text ?? "").slice(0, SPOKEN_LENGTH)}`),
    };
    this.#live = new LiveThread(id, this.#transcript, view, signal);
    const composer = {
      takeBack: (inputs) => this.#sending.takeBack(inputs),
      giveBack: (input) => this.#sending.giveBack(input),
    };
    this.#notes = new Notes(this.#live, composer, signal);
    this.#commands = new Commands(this.#live, this.#notes, signal);
    this.#changes = new Changes(this.#live, { ...composer, done: (sentence) => this.#did(sentence) }, signal);
    const actions = { toggleChanges: () => this.toggleChanges(), land: () => this.#land() };
    this.#header = new Header(this.#live, listed, this.#notes, actions);
    this.#sending = new Sending(this.#live, this.#transcript, this.#notes);
    this.element = h(
      "div.view.thread",
      this.#header.element,
      this.#transcript.element,
      this.#changes.element,
      h("div.dock.column", this.#commands.element, this.#notes.element, this.#questions, this.#sending.element),
    );
    this.#showChanges(Boolean(recall(`changes ${id}`)));
    this.#draw();
    if (gateway.isOpen) this.#live.resume();
  }

  interrupt() {
    this.#sending.interrupt();
  }

  toggleChanges() {
    this.#showChanges(this.#changes.element.hidden);
  }

  /** The Changes view takes the transcript's place, so that questions and the composer stay in sight. */
  #showChanges(isShown) {
    keep(`changes ${this.#live.id}`, isShown || null);
    this.#transcript.element.hidden = isShown;
    this.#changes.element.hidden = !isShown;
    this.#header.markChanges(isShown);
    this.#changes.refresh();
  }

  #land() {
    const landed = (sentence) => this.#did(sentence);
    openLanding(this.element, this.#live, { landed, asked: () => this.#showChanges(false) });
  }

  #did(sentence) {
    this.#notes.report(sentence);
    this.#changes.refresh();
    refreshStandings();
  }

  #draw() {
    const { state, problem, isSubscribed } = this.#live;
    this.#header.draw();
    this.#sending.draw();
    this.#notes.draw();
    this.#commands.draw();
    this.#transcript.markOpenCalls(isSubscribed ? state : null);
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
    // A click that was meant for one question must not answer another, unread.
    if (String([...earlier.keys()]) !== String([...this.#cards.keys()]))
      this.#questions.querySelectorAll(".answers").forEach(unarm);
    if (!earlier.has(prompts[0]?.prompt_id)) this.#questions.scrollTop = 0;
    if (hadFocus && !this.#questions.contains(document.activeElement)) {
      (this.#questions.firstElementChild ?? this.element.querySelector(":not([hidden]) > .scroller")).focus();
    }
  }

  #card(prompt) {
    const { admission_id, info } = this.#live.state;
    const { prompt_id, execution_generation, tool_call_id } = prompt;
    const send = async (method, answer) => {
      const { status } = await this.#live.call(method, { prompt_id, execution_generation, ...answer });
      if (status !== "resolved") throw new Error("That question was already closed, so your answer was not used.");
      forgetTyped(this.#live.id, prompt_id);
    };
    const respond = (method, answer) => this.#notes.attempt(send(method, answer));
    const card = question(
      prompt,
      this.#transcript.find({ role: "tool", admission_id, tool_call_id }),
      info.cwd,
      respond,
    );
    keepTyped(this.#live.id, prompt_id, card);
    speak(`${card.getAttribute("aria-label")} ${(prompt.command || prompt.description || "").slice(0, SPOKEN_LENGTH)}`);
    return card;
  }
}
