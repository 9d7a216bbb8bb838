// The list of threads: fetching it, searching it, and moving through it.

import { button, byId, h, listIn, threadHref } from "../base/dom.js";
import { counted } from "../base/text.js";
import { followStandings, refreshStandings } from "../changes/standings.js";
import { Disconnected, gateway } from "../connection/gateway.js";
import { COUNTED, learn, needsUser, showCounts } from "./attention.js";
import { relatives } from "./family.js";
import { build, groupedLines, shortNames, threadLine } from "./rows.js";

const PAGE = 100;
const LARGEST_PAGE = 500;
const SETTLE_MS = 120;
const AGEING_MS = 60_000;
const BOTH_KINDS = null;

async function fetchUpTo(count, filter) {
  const sessions = [];
  let page;
  do {
    const limit = Math.min(count - sessions.length, LARGEST_PAGE);
    page = await gateway.call("session.list", { limit, cursor: page?.next_cursor, ...filter });
    sessions.push(...page.sessions);
  } while (page.next_cursor && sessions.length < count);
  return { ...page, sessions, hasMore: Boolean(page.next_cursor) };
}

/** The latest `count`, and every thread that is not idle, however old it is and even if it is archived. */
async function fetchRecent(count) {
  const [latest, busy] = await Promise.all([
    fetchUpTo(count, {}),
    fetchUpTo(LARGEST_PAGE, { not_idle: true, archived: BOTH_KINDS }),
  ]);
  const byThread = new Map([...latest.sessions, ...busy.sessions].map((info) => [info.session_id, info]));
  return { ...latest, counts: busy.counts, sessions: [...byThread.values()] };
}

function currentFilter() {
  const [search, archived] = [byId("search").value.trim(), byId("archived").checked];
  return search ? { search, archived: archived || BOTH_KINDS, allow_partial: true } : archived ? { archived } : null;
}

export class ThreadList {
  /** The latest threads and all that are not idle, whatever is searched for. */
  recent = [];
  /** The `sessions` that the `filter` gave, if there is one. */
  #found = null;
  #lines = [];
  #ranks = new Map();
  #opened = new Set();
  /** The thread whose tree is listed, and the sub-agents in that. */
  #unfolded = null;
  #relatives = [];
  #wanted = PAGE;
  #current = null;
  #timer = 0;
  #lastRequest = 0;
  #lastShown = 0;
  #rows = h("ul");
  #showLines = listIn(this.#rows, (line) => build(line, (project) => this.#showOlder(project)));
  #showCounts = listIn(byId("counts"), ([kind, count]) => this.#countButton(kind, count));
  #remark = h("p.remark");
  #more = button("Show more", () => this.#refresh((this.#wanted += PAGE)), ".quiet");

  constructor() {
    this.#more.hidden = true;
    byId("threads").append(this.#rows, this.#remark, this.#more);
    for (const id of ["search", "archived"]) byId(id).addEventListener("input", () => this.#refreshSoon());
    byId("search").addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) this.#openFirst();
    });
    gateway.on("open", () => this.#refresh());
    gateway.on("sessions.changed", ({ counts }) => {
      showCounts(counts); // at once, since a hidden tab's timers may wait for a minute
      this.#refreshSoon();
    });
    const withBranch = () => this.#lines.filter(({ branch }) => branch).map(({ id }) => id);
    followStandings(withBranch, () => this.#draw());
    setInterval(() => this.#draw(), AGEING_MS);
  }

  find(id) {
    return [...(this.#found?.sessions ?? []), ...this.recent].find((info) => info.session_id === id);
  }

  select(id) {
    this.#current = id;
    this.#draw();
    this.#rows.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  /** Lists the sub-agents of a thread's tree under their parents. Those of other trees appear only while they wait. */
  unfold(id) {
    this.#unfolded = id;
    this.#refreshSoon();
  }

  step(by) {
    const ids = this.#lines.map(({ id }) => id).filter(Boolean);
    this.#open(ids[ids.indexOf(this.#current) + by]);
  }

  /** Goes to the next thread that needs the user, and to those that wait before any other. */
  nextNeeding() {
    const others = this.recent.filter((info) => needsUser(info) && info.session_id !== this.#current);
    this.#next(COUNTED.find((kind) => others.some(({ attention }) => attention === kind)));
  }

  #next(kind) {
    const ids = this.recent.filter(({ attention }) => attention === kind).map((info) => info.session_id);
    this.#open(ids[(ids.indexOf(this.#current) + 1) % ids.length]);
  }

  #open(id) {
    if (id) location.assign(threadHref(id));
  }

  /** What is listed may not be the answer to what has just been typed. */
  async #openFirst() {
    const asked = JSON.stringify(currentFilter());
    await this.#refresh();
    const isStillWanted = [this.#found?.filter ?? null, currentFilter()].every(
      (each) => JSON.stringify(each) === asked,
    );
    if (isStillWanted) this.#open(this.#lines.find(({ id }) => id)?.id);
  }

  #showOlder(project) {
    this.#opened.add(project);
    this.#draw();
    refreshStandings();
  }

  #countButton(kind, count) {
    const attributes = {
      type: "button",
      "data-status": kind,
      title: "Go to the next",
      onclick: () => this.#next(kind),
    };
    return h("button.badge", attributes, `${count} ${kind}`);
  }

  #refreshSoon() {
    this.#timer ||= setTimeout(() => {
      this.#timer = 0;
      this.#refresh();
    }, SETTLE_MS);
  }

  async #refresh() {
    const [request, filter] = [++this.#lastRequest, currentFilter()];
    try {
      const [all, found, tree] = await Promise.all([
        fetchRecent(this.#wanted),
        filter && fetchUpTo(this.#wanted, filter),
        this.#unfolded && relatives(this.#unfolded).catch(() => null), // it may have been deleted
      ]);
      if (request < this.#lastShown) return;
      this.#lastShown = request;
      this.#relatives = tree ?? [];
      this.#found = found && { ...found, filter };
      this.recent = this.#inSteadyOrder(all.sessions);
      learn(all.sessions);
      showCounts(all.counts);
      this.#showCounts(COUNTED.map((kind) => [kind, all.counts[kind]]).filter(([, count]) => count));
      this.#more.hidden = !(found ?? all).hasMore;
      const nothing = found
        ? "No thread matches."
        : "No threads yet. Those of your editor and terminal appear here too.";
      const partial = found?.unindexed && `The search has yet to read ${counted(found.unindexed, "thread")}.`;
      this.#remark.textContent = partial || ((found ?? all).sessions.length ? "" : nothing);
      if (partial) this.#refreshSoon();
      this.#draw();
      refreshStandings();
    } catch (error) {
      if (!(error instanceof Disconnected)) this.#remark.textContent = error.message;
    }
  }

  /** Rows would change places at every step of ten agents, so a thread rises only when it is given new work. */
  #inSteadyOrder(infos) {
    const ranked = ({ session_id, attention, updated_at }) => {
      const [earlier, isBusy] = [this.#ranks.get(session_id), ["working", "waiting"].includes(attention)];
      return [session_id, { isBusy, at: earlier && (earlier.isBusy || !isBusy) ? earlier.at : updated_at }];
    };
    const places = new Map(this.recent.map((info, index) => [info.session_id, index]));
    const [at, place] = [(info) => this.#ranks.get(info.session_id).at, (info) => places.get(info.session_id) ?? -1];
    this.#ranks = new Map(infos.map(ranked));
    return infos.toSorted((one, other) => at(other) - at(one) || place(one) - place(other));
  }

  #draw() {
    const isRelative = (info) => this.#relatives.some(({ session_id }) => session_id === info.session_id);
    const { sessions = [...this.recent.filter((info) => !isRelative(info)), ...this.#relatives], filter } =
      this.#found ?? {};
    const names = shortNames([...sessions, ...this.recent].map(({ project }) => project));
    const words = filter?.search?.match(/[\p{L}\p{N}]+/gu);
    this.#lines = filter?.search
      ? sessions.map((info) => ({ ...threadLine(info, this.#current, names.get(info.project)), words }))
      : groupedLines(sessions, names, this.#current, this.#opened);
    this.#showLines(this.#lines);
  }
}
