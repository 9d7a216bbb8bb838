// Markdown's blocks, as elements. HTML in the text is shown as it was written.

import { arrange, copyButton, h } from "../base/dom.js";
import { diffLines } from "./diff.js";
import { inline } from "./inline.js";

const DEEPEST = 8;
const LONGEST = 200_000;
const FENCE = /^( {0,8})(`{3,40}|~{3,40})([^`]{0,200})$/;
const HEADING = /^ {0,3}(#{1,6}) /;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,8})([-*+]|\d{1,9}[.)]) {1,4}/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.length - line.trimStart().length;
const isRule = (line) => line.length < 200 && /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
const cells = (line) =>
  line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim());
const isTable = (lines, at) =>
  lines[at].includes("|") &&
  lines[at + 1]?.includes("|") &&
  cells(lines[at + 1]).every((cell) => /^:?-+:?$/.test(cell));
const startsBlock = (lines, at) =>
  [FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(lines[at])) || isRule(lines[at]) || isTable(lines, at);

function endOf(lines, from, continues) {
  let end = from;
  while (end < lines.length && continues(lines[end], end)) end++;
  return end;
}

// Each reader gives the line after its block and a function that builds it, or nothing if the block is not its kind.

function fenced(lines, at) {
  const [, indent, fence, info] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && !line.trim().replaceAll(fence[0], "");
  const end = endOf(lines, at + 1, (line) => !closes(line));
  return [
    end + 1,
    () => {
      const code = lines
        .slice(at + 1, end)
        .map((line) => line.slice(Math.min(indent.length, indentOf(line))))
        .join("\n");
      const body = info.trim() === "diff" ? diffLines(code) : h("pre", { tabindex: 0 }, h("code", code));
      return h("div.code", body, copyButton(code));
    },
  ];
}

function heading(lines, at) {
  const match = HEADING.exec(lines[at]);
  return match && [at + 1, () => h(`h${Math.min(match[1].length + 1, 6)}`, inline(lines[at].slice(match[0].length)))];
}

const rule = (lines, at) => isRule(lines[at]) && [at + 1, () => h("hr")];

function quote(lines, at, depth) {
  if (depth >= DEEPEST || !QUOTE.test(lines[at])) return null;
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  return [
    end,
    () =>
      h(
        "blockquote",
        built(
          lines.slice(at, end).map((line) => line.replace(QUOTE, "")),
          depth + 1,
        ),
      ),
  ];
}

function list(lines, at, depth) {
  const first = depth < DEEPEST && ITEM.exec(lines[at]);
  if (!first) return null;
  const isOrdered = (match) => match[2].length > 1;
  const items = [];
  let end = at;
  for (let match = first; match && isOrdered(match) === isOrdered(first); match = ITEM.exec(lines[end] ?? "")) {
    const [start, width, margin] = [end, match[0].length, match[1].length + 2];
    const isInside = (line) => indentOf(line) >= margin || line[0] === "\t";
    const runsOn = (index) => !isBlank(lines[index - 1]) && !startsBlock(lines, index);
    end = endOf(lines, start + 1, (line, index) => isBlank(line) || isInside(line) || runsOn(index));
    const rest = lines.slice(start + 1, end).map((line) => line.slice(Math.min(width, indentOf(line))));
    items.push([lines[start].slice(width), ...rest]);
  }
  const item = ([head, ...rest]) => {
    const text = head.replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    return h("li", built([text, ...rest], depth + 1));
  };
  return [
    end,
    () => (isOrdered(first) ? h("ol", { start: parseInt(first[2]) }, items.map(item)) : h("ul", items.map(item))),
  ];
}

function table(lines, at) {
  if (!isTable(lines, at)) return null;
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  return [
    end,
    () => {
      const sides = cells(lines[at + 1]).map((cell) =>
        cell.endsWith(":") ? (cell[0] === ":" ? ".centre" : ".right") : "",
      );
      const row = (tag, line) =>
        h(
          "tr",
          cells(line).map((cell, index) => h(tag + (sides[index] ?? ""), inline(cell.replaceAll("\\|", "|")))),
        );
      const body = lines.slice(at + 2, end).map((line) => row("td", line));
      return h("div.table", { tabindex: 0 }, h("table", h("thead", row("th", lines[at])), h("tbody", body)));
    },
  ];
}

function paragraph(lines, at) {
  const end = endOf(lines, at + 1, (line, index) => !isBlank(line) && !startsBlock(lines, index));
  return [end, () => h("p", inline(lines.slice(at, end).join("\n").trim()))];
}

function* blocks(lines, depth) {
  for (let at = endOf(lines, 0, isBlank); at < lines.length;) {
    let found;
    for (const read of [fenced, heading, rule, quote, list, table, paragraph])
      if ((found = read(lines, at, depth))) break;
    yield { source: lines.slice(at, found[0]).join("\n"), build: found[1] };
    at = endOf(lines, found[0], isBlank);
  }
}

const built = (lines, depth) => Array.from(blocks(lines, depth), (block) => block.build());

/** An element and its `show(text)`. As text streams in, the blocks that are finished stay as they are. */
export function markdown() {
  const element = h("div.prose");
  let shown = [];
  function show(text) {
    const lines = text.slice(0, LONGEST).split(/\r?\n/);
    const found = [...blocks(lines, 0)];
    const rest = text.slice(LONGEST);
    if (rest) found.push({ source: rest, build: () => h("pre", rest) });
    shown = found.map(({ source, build }, index) =>
      shown[index]?.source === source ? shown[index] : { source, node: build() },
    );
    arrange(
      element,
      shown.map(({ node }) => node),
    );
  }
  return { element, show };
}
