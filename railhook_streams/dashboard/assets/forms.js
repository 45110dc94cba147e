// Forms, and the dialogs that hold them. The API validates; its answer is shown beside each field.

import { h } from "./dom.js";
import { busy } from "./ui.js";

// `type` is an input's type, "area", or a list of [value, text] choices.
export function field(name, label, { type = "text", value, hint, ...attributes } = {}) {
  const id = `field-${name}`;
  Object.assign(attributes, { id, name, "aria-describedby": `${id}-note` });
  let control;
  if (Array.isArray(type)) {
    control = h(
      "select",
      attributes,
      type.map(([v, text]) => h("option", { value: v, selected: v === value }, text)),
    );
  } else if (type === "area") {
    control = h("textarea", { rows: 3, spellcheck: "false", ...attributes }, value);
  } else {
    const state = type === "checkbox" ? { checked: Boolean(value) } : { value };
    control = h("input", { type, autocomplete: "off", spellcheck: "false", ...state, ...attributes });
  }
  const note = h("div", { id: `${id}-note` }, hint && h("small.muted", hint), h("small.problem"));
  return h(
    type === "checkbox" ? "div.field.check" : "div.field",
    h("label", { for: id }, label),
    control,
    note,
  );
}

export const pair = (...fields) => h("div.pair", fields);

// What was left blank is null.
function valuesOf(form) {
  const read = ({ type, checked, value }) => {
    if (type === "checkbox") return checked;
    return value.trim() === "" ? null : type === "number" ? Number(value) : value.trim();
  };
  return Object.fromEntries([...form.elements].filter((e) => e.name).map((e) => [e.name, read(e)]));
}

export const given = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value !== null));

function showProblems(form, { message = "", fieldErrors = {} }) {
  const controls = [...form.elements].filter((control) => control.name);
  for (const control of controls) {
    control.ariaInvalid = control.name in fieldErrors ? "true" : null;
    control.parentNode.querySelector(".problem").textContent = fieldErrors[control.name] ?? "";
  }
  const wrong = controls.find((control) => control.ariaInvalid);
  form.querySelector("[role=alert]").textContent = wrong ? "" : message;
  wrong?.focus();
}

export function form(content, buttons, submit) {
  const onsubmit = (event) => {
    event.preventDefault();
    busy(event.target, () =>
      submit(valuesOf(event.target))
        .then(
          () => ({}),
          (error) => error,
        )
        .then((problems) => showProblems(event.target, problems)),
    );
  };
  return h("form.form", { onsubmit }, content, h("p.problem", { role: "alert" }), h("div.actions", buttons));
}

// Resolves to what `submit` returned, or to undefined if the dialog was dismissed.
export function dialog(title, content, { verb, submit, danger = false } = {}) {
  return new Promise((resolve) => {
    let result;
    const dismiss = h(
      "button",
      { type: "button", autofocus: danger, onclick: () => box.close() },
      verb ? "Cancel" : "Close",
    );
    const buttons = [dismiss, verb && h(danger ? "button.danger" : "button.primary", verb)];
    const box = h(
      "dialog",
      { "aria-label": title },
      h("h2", title),
      form(content, buttons, async (values) => {
        result = await submit(values);
        box.close();
      }),
    );
    box.onclose = () => {
      box.remove();
      resolve(result);
    };
    document.body.append(box);
    box.showModal();
  });
}
