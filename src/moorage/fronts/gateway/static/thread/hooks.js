// The dialog that lists the hooks of a thread's directory, each with its trust.

import { button, h } from "../base/dom.js";
import { visible } from "../base/text.js";
import { gateway } from "../connection/gateway.js";

const TRUST = {
  untrusted: "not trusted, so it does not run",
  modified: "changed since it was trusted, so it does not run",
};

function row({ event, matcher, command, source_path, enabled, trust }) {
  const state = enabled ? (TRUST[trust] ?? trust) : "turned off";
  return h(
    "li",
    h("p", h("strong", event), matcher && [" for ", h("code", visible(matcher))], ` · ${state}`),
    h("pre.command", visible(command)),
    h("small.faint", visible(source_path)),
  );
}

export async function openHooks(parent, cwd) {
  const { hooks, warnings } = await gateway.call("hook.list", { cwd });
  const dialog = h(
    "dialog.hooks",
    { "aria-label": "Hooks", onclose: () => dialog.remove() },
    h("h2", "Hooks"),
    hooks.length ? h("ul", hooks.map(row)) : h("p", "This thread has no hooks."),
    warnings.map((text) => h("p.problem", visible(text))),
    button("Close", () => dialog.close()),
  );
  parent.append(dialog);
  dialog.showModal();
}
