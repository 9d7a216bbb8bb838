// The view in which a thread is begun.

import { Composer } from "./composer.js";
import { backLink, button, fill, h, threadHref } from "./dom.js";
import { Disconnected, gateway } from "./gateway.js";
import { keep, recall } from "./kept.js";
import { post } from "./outbox.js";

/** `recent` gives the threads of the list, whose directories and models are offered. */
export function startView(recent, signal) {
  const composer = new Composer("new", start);
  const [cwd, cwdRow] = offering("Directory", "cwd", { value: recall("cwd") ?? "", placeholder: "/path/to/project" });
  const [model, modelRow] = offering("Model", "model", { placeholder: "As configured", oninput: offerEfforts }, () =>
    models.map((each) => each.name),
  );
  const effort = h("select");
  let models = [];
  offerEfforts();
  gateway.on("open", loadModels, signal);
  loadModels();
  const problem = h("p.problem", { role: "alert" });
  const submit = button("Start", start, ".primary");
  composer.field.placeholder = "What should be done?";
  composer.field.rows = 4;
  // The ids of requests that may have made a thread, by their parameters, since an id is good for only one set.
  const unanswered = new Map();

  /** Where the list cannot be had, any name can still be typed. */
  async function loadModels() {
    ({ models } = await gateway.call("model.list", {}).catch(() => ({ models })));
    if (document.activeElement === model) model.dispatchEvent(new Event("focus"));
    offerEfforts();
  }

  function offerEfforts() {
    const [name, chosen] = [model.value.trim(), effort.value];
    const efforts = (name ? models.find((each) => each.name === name) : models[0])?.efforts ?? [];
    const options = efforts.map((value) => h("option", { value }, value));
    fill(effort, [h("option", { value: "" }, "As configured"), ...options]);
    effort.value = efforts.includes(chosen) ? chosen : "";
  }

  function offering(label, key, attributes, more = () => []) {
    const offers = h("datalist", { id: `recent-${key}` });
    const onfocus = () =>
      fill(
        offers,
        [...new Set([...more(), ...recent().map((info) => info[key])])].map((value) => h("option", { value })),
      );
    const input = h("input", { list: offers.id, spellcheck: "false", autocapitalize: "off", onfocus, ...attributes });
    return [input, h("label.field", h("span", label), input, offers)];
  }

  async function start() {
    if (!composer.text || submit.disabled) return composer.field.focus();
    submit.disabled = true;
    const params = { cwd: cwd.value.trim(), model: model.value.trim() || undefined, effort: effort.value || undefined };
    const key = JSON.stringify(params);
    const request_id = unanswered.get(key) ?? crypto.randomUUID();
    try {
      const { session_id } = await gateway.call("session.create", { request_id, ...params });
      keep("cwd", params.cwd);
      post(session_id, composer.take());
      location.assign(threadHref(session_id));
    } catch (error) {
      if (error instanceof Disconnected) unanswered.set(key, request_id);
      else unanswered.delete(key);
      problem.textContent = error.message;
      submit.disabled = false;
    }
  }

  const box = h("div.composer", composer.field, h("div.actions", submit));
  const header = h("header.bar", backLink(), h("div.heading", h("h1", "New thread")));
  const fields = h("div.settings", cwdRow, modelRow, h("label.field", h("span", "Effort"), effort));
  return { element: h("div.view", header, h("div.start.column", box, fields, problem)) };
}
