// Markdown within a line, in one pass. No input makes it slow or its result deep.

import { h, outsideLink } from "../base/dom.js";

const DEEPEST = 12;
const TOKEN =
  /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~|!?\[|\]|<(?:https?|mailto):[^\s<>]{1,2000}>|\bhttps?:\/\/[^\s<>`*[\]"]{1,2000}/g;
const DESTINATION = /\(<?((?:[^\s()<>]|\([^\s()]{0,200}\)){0,2000})>?(?: "[^"\n]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;
const STYLES = {
  1: (nodes) => h("em", nodes),
  2: (nodes) => h("strong", nodes),
  3: (nodes) => h("strong", h("em", nodes)),
};

/** For each run of backticks, where the next of the same length starts. */
function codeEnds(text) {
  const ends = new Map();
  const latest = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    if (latest.has(run.length)) ends.set(latest.get(run.length), index);
    latest.set(run.length, index);
  }
  return ends;
}

/** A bare address, without the punctuation of the sentence around it. */
function bareAddress(token) {
  const closers = token.includes("(") ? ".,;:!?'_~" : ".,;:!?'_~)";
  let end = token.length;
  while (closers.includes(token[end - 1])) end--;
  return token.slice(0, end);
}

export function inline(text) {
  const nodes = [];
  const openers = [];
  const ends = codeEnds(text);
  let at = 0;

  const open = (mark) => {
    if (openers.length === DEEPEST) openers.shift();
    openers.push({ mark, index: nodes.push(mark) - 1 });
  };
  const enclosed = (position) => nodes.splice(openers.splice(position)[0].index).slice(1);

  function code(run, start) {
    const end = ends.get(start);
    if (end === undefined) return nodes.push(run);
    const body = text.slice(at, end);
    nodes.push(h("code", body.startsWith(" ") && body.endsWith(" ") && body.trim() ? body.slice(1, -1) : body));
    at = end + run.length;
  }

  // An image becomes a link too, since loading it would tell its server what the model chose to.
  function link() {
    const position = openers.findLastIndex(({ mark }) => mark.endsWith("["));
    DESTINATION.lastIndex = at;
    const address = position < 0 ? undefined : DESTINATION.exec(text)?.[1];
    if (address === undefined) {
      if (position >= 0) openers.splice(position, 1);
      return nodes.push("]");
    }
    at = DESTINATION.lastIndex;
    const label = enclosed(position).map((node) => (node.tagName === "A" ? node.textContent : node));
    const shown = label.some(Boolean) ? label : address;
    nodes.push(outsideLink(address, shown) ?? h("span.reference", { title: address }, shown));
  }

  function emphasis(mark, start) {
    const [before, after] = [text[start - 1] ?? " ", text[at] ?? " "];
    const mayOpen = /\S/.test(after) && !(mark[0] === "_" && WORD.test(before));
    const mayClose = /\S/.test(before) && !(mark[0] === "_" && WORD.test(after));
    let rest = mark;
    while (mayClose && rest && mark.length <= 3) {
      const position = openers.findLastIndex((opener) => rest.startsWith(opener.mark));
      if (position < 0 || (mayOpen && openers[position].mark !== rest)) break;
      const { length } = openers[position].mark;
      const inner = enclosed(position);
      nodes.push(mark === "~~" ? h("del", inner) : STYLES[length](inner));
      rest = rest.slice(length);
    }
    if (rest && mayOpen && rest.length <= 3) open(rest);
    else nodes.push(rest);
  }

  for (;;) {
    TOKEN.lastIndex = at;
    const match = TOKEN.exec(text);
    nodes.push(text.slice(at, match?.index));
    if (!match) return nodes;
    const token = match[0];
    at = match.index + token.length;
    if (token[0] === "\\") nodes.push(token[1]);
    else if (token[0] === "`") code(token, match.index);
    else if (token.endsWith("[")) open(token);
    else if (token === "]") link();
    else if ("*_~".includes(token[0])) emphasis(token, match.index);
    else {
      const address = token[0] === "<" ? token.slice(1, -1) : bareAddress(token);
      nodes.push(outsideLink(address, address) ?? address, token[0] === "<" ? "" : token.slice(address.length));
    }
  }
}
