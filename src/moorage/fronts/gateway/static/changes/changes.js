// The Changes view: the files that a thread has changed, in all of its turns or in one.

import { keepCurrent } from "../base/current.js";
import { arrange, button, fill, h, listIn } from "../base/dom.js";
import { counted } from "../base/text.js";
import { lineCounts } from "../transcript/diff.js";
import { fileRow } from "./file.js";
import { pathLine, section } from "./preview.js";
import { openUndo } from "./undo.js";

const EVERY_MS = 3000; // no event tells of a background command's changes, or of another client's undo
const CAUSES = ["tool.complete", "message.start", "message.complete"];
/** With more files or lines than these, the view begins as a list of closed files. */
const OPEN_FILES = 8;
const OPEN_LINES = 300;
const TURN_TEXT_LENGTH = 60;

const sum = (files, key) => files.reduce((total, file) => total + file[key], 0);

export class Changes {
  #live;
  #outcome;
  #turns = [];
  /** The turn that is chosen, if one is. It is known by its id, since a rewind frees its number. */
  #turn;
  #rows = new Map();
  #choice = h("select", { "aria-label": "Turn", onchange: () => this.#choose(this.#choice.value) });
  #showChoices = listIn(this.#choice, ([value, label]) => h("option", { value }, label));
  #total = h("span.extent");
  #undo = button("Undo all…", () => this.#openUndo({ turn: this.#turn }));
  #redo = button("Redo…", () => this.#openUndo({ redo: true }), ".quiet");
  #problem = h("p.problem", { role: "alert" });
  #remark = h("p.remark");
  #files = h("div");
  #leftOut = h("div.left-out");
  #showLeftOut = listIn(this.#leftOut, (files) =>
    section("Left out", files, ({ path, reason }) => pathLine(path, reason)),
  );
  element = h(
    "section.changes",
    { "aria-label": "Changes", hidden: true },
    h("header.column", this.#choice, this.#total, this.#redo, this.#undo),
    h("div.scroller", { tabindex: 0 }, h("div.column", this.#problem, this.#remark, this.#files, this.#leftOut)),
  );

  /** `outcome` has `done(sentence)`, and `giveBack(message)` for one that a rewind has taken out. */
  constructor(live, outcome, signal) {
    this.#live = live;
    this.#outcome = outcome;
    this.#redo.title = "Take back the last undo";
    this.refresh = keepCurrent(() => this.#fetch(), EVERY_MS, signal);
    this.#choose("");
  }

  hear({ type }) {
    if (CAUSES.includes(type)) this.refresh();
  }

  #choose(turnId) {
    this.#turn = this.#turns.find(({ turn_id }) => turn_id === turnId);
    this.#undo.textContent = this.#turn ? `Undo from turn ${this.#turn.number}…` : "Undo all…";
    this.#drawChoices();
    this.#clear("Looking…");
    this.refresh();
  }

  #clear(remark) {
    this.#rows = new Map();
    for (const each of [this.#files, this.#total]) fill(each);
    this.#showLeftOut([]);
    this.#remark.textContent = remark;
  }

  async #fetch() {
    if (this.element.hidden) return;
    const turn = this.#turn;
    try {
      const found = await this.#live.call("session.changes", { turn: turn?.number });
      if (turn !== this.#turn) return;
      this.#turns = found.turns;
      if (this.#isGone(turn)) return this.#choose("");
      this.#problem.textContent = "";
      this.#draw(found, turn);
    } catch (error) {
      // The daemon refuses the number of a turn that has been rewound.
      if (turn) this.#turns = (await this.#live.call("session.changes").catch(() => null))?.turns ?? this.#turns;
      if (turn !== this.#turn) return;
      if (this.#isGone(turn)) return this.#choose("");
      this.#remark.textContent = "";
      this.#problem.textContent = `${error.message}${this.#rows.size ? " What is shown may be out of date." : ""}`;
    }
  }

  #isGone(turn) {
    return turn && !this.#turns.some(({ turn_id, number }) => turn_id === turn.turn_id && number === turn.number);
  }

  #drawChoices() {
    const label = ({ number, text }) => `Turn ${number}: ${text.slice(0, TURN_TEXT_LENGTH)}`;
    this.#showChoices([["", "All turns"], ...this.#turns.map((each) => [each.turn_id, label(each)])]);
    const value = this.#turn?.turn_id ?? "";
    if (this.#choice.value !== value) this.#choice.value = value;
  }

  #draw({ files, left_out }, turn) {
    const earlier = this.#rows;
    const build = ({ path, added, removed }) =>
      fileRow({
        isOpen: files.length <= OPEN_FILES && added + removed <= OPEN_LINES,
        fetchAlone: async () =>
          (await this.#live.call("session.changes", { turn: turn?.number, paths: [path] })).files.find(
            (each) => each.path === path,
          ),
        undo: (isUncertain) => this.#openUndo({ turn, path, isUncertain }),
      });
    this.#rows = new Map(files.map((file) => [file.path, earlier.get(file.path) ?? build(file)]));
    for (const file of files) this.#rows.get(file.path).show(file);
    arrange(
      this.#files,
      Array.from(this.#rows.values(), (row) => row.element),
    );
    const total = [counted(files.length, "file"), " ", lineCounts(sum(files, "added"), sum(files, "removed"))];
    fill(this.#total, files.length > 0 && total);
    const none = turn ? "This turn has no recorded changes." : "This thread has no recorded changes that still stand.";
    this.#remark.textContent = files.length || left_out.length ? "" : none;
    this.#showLeftOut(left_out.length ? [left_out] : []);
    this.#drawChoices();
  }

  #openUndo(scope) {
    const first = this.#turns.find(({ number }) => number === 1); // only the latest turns of a long thread are listed
    openUndo(this.element, this.#live, { ...scope, first }, this.#outcome);
  }
}
