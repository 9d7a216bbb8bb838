// The fields of a server's form: MCP's flat subset of JSON Schema.

import { h } from "../base/dom.js";
import { visible } from "../base/text.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date", "date-time": "datetime-local" };

function choicesOf(schema) {
  const titled = schema.oneOf ?? schema.anyOf;
  if (Array.isArray(titled)) return titled.map((each) => [each?.const, String(each?.title ?? each?.const)]);
  return (
    Array.isArray(schema.enum) && schema.enum.map((value, index) => [value, String(schema.enumNames?.[index] ?? value)])
  );
}

// Each control is an element, and a function that reads it. Undefined leaves the field out.

function several(schema, required) {
  const choices = choicesOf(schema.items ?? {}) || [];
  const boxes = choices.map(([value]) => h("input", { type: "checkbox", checked: schema.default?.includes?.(value) }));
  const read = () => choices.filter((_, index) => boxes[index].checked).map(([value]) => value);
  const [least, most] = [schema.minItems ?? 0, schema.maxItems ?? choices.length];
  const check = () => {
    const { length } = read();
    const isFine = (length >= least && length <= most) || (!length && !required);
    boxes[0]?.setCustomValidity(isFine ? "" : `Choose from ${least} to ${most}.`);
  };
  check();
  const labels = choices.map(([, title], index) => h("label", boxes[index], " ", visible(title)));
  return [h("div.choices", { onchange: check }, labels), () => (read().length || required ? read() : undefined)];
}

function control(schema, required) {
  if (schema.type === "array") return several(schema, required);
  if (schema.type === "boolean") {
    const box = h("input", { type: "checkbox", checked: schema.default === true });
    return [box, () => box.checked];
  }
  const choices = choicesOf(schema);
  if (choices) {
    const options = choices.map(([value, title]) => h("option", { selected: value === schema.default }, title));
    const select = h("select", { required }, h("option", { value: "" }), options);
    return [select, () => choices[select.selectedIndex - 1]?.[0]];
  }
  const isNumber = schema.type === "number" || schema.type === "integer";
  const input = h("input", {
    type: isNumber ? "number" : (INPUT_TYPES[schema.format] ?? "text"),
    step: schema.type === "number" && "any",
    min: schema.minimum,
    max: schema.maximum,
    minlength: schema.minLength,
    maxlength: schema.maxLength,
    value: schema.default,
    autocomplete: "off",
    required,
  });
  const convert = isNumber ? Number : schema.format === "date-time" ? (text) => new Date(text).toISOString() : String;
  return [input, () => (input.value === "" ? undefined : convert(input.value))];
}

/** The elements, and a function that gives the answer. */
export function fields(schema) {
  const all = Object.entries(schema?.properties ?? {}).map(([name, given]) => {
    const property = given ?? {};
    const required = Boolean(schema.required?.includes?.(name));
    const [element, read] = control(property, required);
    // A single box is an answer whether it is ticked or not.
    const mark = required && property.type !== "boolean" && h("small.required", " (required)");
    const title = [visible(property.title ?? name), mark];
    const hint = property.description && h("small", visible(property.description));
    const row =
      property.type === "array"
        ? h("fieldset.field", h("legend", title), element, hint)
        : h("label.field", h("span", title), element, hint);
    return { name, row, read };
  });
  return [all.map(({ row }) => row), () => Object.fromEntries(all.map(({ name, read }) => [name, read()]))];
}
