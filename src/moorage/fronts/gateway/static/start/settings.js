// The fields for a thread's model, effort and permissions. One that is left empty changes nothing.

import { fill, h } from "../base/dom.js";
import { gateway } from "../connection/gateway.js";

const MEANINGS = {
  "read-only": "Commands change no files.",
  "workspace-write": "Commands may change files in the workspace.",
  "danger-full-access": "Commands run without a sandbox.",
  untrusted: "You are asked before all that does more than read.",
  "on-request": "You are asked before the agent leaves its sandbox.",
  never: "You are never asked.",
};

export const labelled = (label, ...controls) => h("label.field", h("span", label), controls);

/** A text field with a menu of the values that `values` gives when it gets the focus. */
export function offering(name, values) {
  const offers = h("datalist", { id: `recent-${name}` });
  const onfocus = () =>
    fill(
      offers,
      [...new Set(values())].map((value) => h("option", { value })),
    );
  return [h("input", { list: offers.id, spellcheck: "false", autocapitalize: "off", onfocus }), offers];
}

export class SettingFields {
  #fields;
  #now;
  #models = [];
  #permissions = {};
  #cwd = null;
  #explanation = h("small");

  /** `now` is an open thread's info, `draft` has earlier `values`, and `moreModels` gives further names to offer. */
  constructor({ now, draft, moreModels = () => [] }) {
    const [model, offers] = offering("model", () => [...this.#models.map(({ name }) => name), ...moreModels()]);
    const [effort, sandbox, approval_policy] = [h("select"), h("select"), h("select")];
    this.#now = now;
    this.#fields = { model, effort, sandbox, approval_policy };
    model.placeholder = now?.model ?? "As configured";
    model.value = draft?.model ?? "";
    this.element = h(
      "div.settings",
      { oninput: () => this.#draw() },
      labelled("Model", model, offers),
      labelled("Effort", effort),
      labelled("Sandbox", sandbox),
      labelled("Approvals", approval_policy),
      this.#explanation,
    );
    this.#draw(draft ?? {});
  }

  get values() {
    const entries = Object.entries(this.#fields).map(([name, field]) => [name, field.value.trim()]);
    return Object.fromEntries(entries.filter(([, value]) => value));
  }

  /** What a new thread gets in the directory that was last asked about. */
  get defaults() {
    return this.#permissions.defaults;
  }

  /** Where the list cannot be had, any name can still be typed. */
  async loadModels() {
    const answer = await gateway.call("model.list", { provider: this.#now?.provider }).catch(() => null);
    this.#models = answer?.models ?? this.#models;
    if (document.activeElement === this.#fields.model) this.#fields.model.dispatchEvent(new Event("focus"));
    this.#draw();
  }

  /** A directory that does not exist keeps the last one's choices, and is reported when a thread is begun in it. */
  async loadPermissions(cwd) {
    this.#cwd = cwd;
    const answer = await gateway.call("permission.list", { cwd }).catch(() => null);
    if (answer && this.#cwd === cwd) this.#permissions = answer;
    this.#draw();
  }

  #draw(chosen = this.values) {
    const { sandboxes, approval_policies, limited_by, defaults } = this.#permissions;
    const usual = this.#now ?? defaults ?? {};
    const name = chosen.model ?? this.#now?.model;
    const efforts = (name ? this.#models.find((each) => each.name === name) : this.#models[0])?.efforts;
    for (const [key, values] of Object.entries({
      effort: efforts,
      sandbox: sandboxes,
      approval_policy: approval_policies,
    })) {
      const blank = this.#now
        ? `${usual[key] ?? "default"} (as now)`
        : usual[key]
          ? `${usual[key]} (usual)`
          : "As configured";
      // A choice that is no longer offered stays, so that it is refused and not replaced unseen.
      const offered = new Set([...(values ?? []), chosen[key]].filter(Boolean));
      const options = [...offered].map((value) => h("option", { value }, value));
      fill(this.#fields[key], h("option", { value: "" }, blank), options).value = chosen[key] ?? "";
    }
    const meanings = ["sandbox", "approval_policy"].map((key) => MEANINGS[chosen[key] ?? usual[key]]);
    const limit = limited_by && `The choices are limited by ${limited_by}.`;
    this.#explanation.textContent = [...meanings, limit].filter(Boolean).join(" ");
  }
}
