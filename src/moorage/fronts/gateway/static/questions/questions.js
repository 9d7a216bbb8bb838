// Approvals, and the questions of servers and of the model.

import { button, h, outsideLink, threadHref } from "../base/dom.js";
import { agentName, counted, pretty, visible } from "../base/text.js";
import { fileChanges } from "../transcript/diff.js";
import { fields } from "./form.js";
import { inputFields } from "./input.js";

const CHOICES = { once: "Approve", session: "Approve for this thread", always: "Always approve", deny: "Deny" };

function card(title, body, buttons, attributes = {}) {
  const answers = h("fieldset.answers", buttons);
  const content = [h("h2", title), h("div.question-body", body), answers];
  return h("form.question", { tabindex: -1, "aria-label": title, ...attributes }, content);
}

function approval(prompt, call, cwd, respond) {
  const changes = prompt.edit ?? [];
  const command = !changes.length && prompt.command;
  const lines = command ? command.split("\n").length : 0;
  const hasArguments = call && !["command", "patch"].includes(call.kind) && Object.keys(call.args ?? {}).length > 0;
  const asking = prompt.reason ? prompt.description.slice(0, -prompt.reason.length).trimEnd() : prompt.description;
  const body = [
    prompt.reason && h("p", visible(prompt.reason)),
    h("p", visible(asking)),
    command && h("pre.command", visible(command)),
    hasArguments && h("pre.command", visible(pretty(call.args))),
    fileChanges(changes, cwd),
    prompt.prefix && h("p", "“Always approve” stores a rule for ", h("code", visible(prompt.prefix))),
  ];
  const deny = () => respond("approval.respond", { choice: "deny", reason: reason.value.trim() || undefined });
  const label = "If you deny it, you can tell the model why";
  const reason = h("input", { type: "text", maxlength: 2000, placeholder: label, "aria-label": label });
  const onsubmit = (event) => {
    event.preventDefault();
    if (reason.value.trim()) deny();
  };
  const choose = (choice) =>
    button(
      CHOICES[choice] ?? choice,
      choice === "deny" ? deny : () => respond("approval.respond", { choice }),
      { once: ".primary", deny: ".danger" }[choice],
    );
  let subject = call?.kind === "mcp" ? "a tool call" : `a command${lines > 3 ? ` of ${lines} lines` : ""}`;
  if (changes.length) subject = `changes to ${counted(changes.length, "file")}`;
  if (prompt.host) subject = "a connection";
  const form = card(`Approval for ${subject}`, body, prompt.choices.map(choose), { onsubmit });
  form.append(reason); // last, so that Tab reaches the answers first
  return form;
}

function clarification(prompt, respond) {
  const [rows, read] = fields(prompt.schema);
  const address = prompt.url && h("p", outsideLink(prompt.url, visible(prompt.url)) ?? visible(prompt.url));
  const onsubmit = (event) => {
    event.preventDefault();
    respond("clarify.respond", { answer: read() });
  };
  const buttons = [
    h("button.primary", prompt.url ? "Continue" : "Answer"),
    button("Decline", () => respond("clarify.respond", { answer: null }), ".danger"),
  ];
  return card(`The server ${prompt.server} asks`, [h("p", visible(prompt.description)), address, rows], buttons, {
    onsubmit,
  });
}

function input(prompt, respond) {
  const [rows, read] = inputFields(prompt.questions);
  const onsubmit = (event) => {
    event.preventDefault();
    respond("clarify.respond", { answer: read() });
  };
  const skip = button("Skip", () => respond("clarify.respond", { answer: null }), ".danger");
  return card("The agent asks", rows, [h("button.primary", "Answer"), skip], { onsubmit });
}

/** `call` is the tool call that it is about, if any. `respond` takes a method and the answer's parameters. */
export function question(prompt, call, cwd, respond) {
  const form =
    { clarify: clarification, input }[prompt.kind]?.(prompt, respond) ?? approval(prompt, call, cwd, respond);
  if (prompt.child) {
    const name = agentName(prompt.child);
    form.firstChild.prepend(h("a", { href: threadHref(prompt.child.session_id) }, visible(name)), ": ");
    form.setAttribute("aria-label", `${name}: ${form.getAttribute("aria-label")}`);
  }
  return form;
}
