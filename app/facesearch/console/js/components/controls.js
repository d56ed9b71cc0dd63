// Buttons, form fields and forms, with a busy state and error reporting for async handlers.

import { createElement } from "../dom.js";
import { showErrorToast } from "./toasts.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ICON_PATHS = {
  check: "M4 13l5 5L20 7",
  cross: "M6 6l12 12M18 6L6 18",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  add: "M12 5v14M5 12h14",
  expand: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",
};

/** `variant` is dot-separated CSS classes, such as "primary" or "danger.ghost". */
export function renderButton(content, onClick, variant = "secondary") {
  const onclick = () => runWithBusyState(button, onClick).catch(showErrorToast);
  const button = createElement(`button.button.${variant}`, { type: "button", onclick }, content);
  return button;
}

export function renderIconButton(iconName, label, onClick) {
  const button = renderButton(renderIcon(iconName), onClick, `icon.${iconName}`);
  button.title = button.ariaLabel = label;
  return button;
}

function renderIcon(iconName) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  const path = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
  path.setAttribute("d", ICON_PATHS[iconName]);
  return svg;
}

export function renderSubmitButton(text, variant = "primary") {
  return createElement(`button.button.${variant}`, { type: "submit" }, text);
}

export function renderInputField(label, attributes) {
  const input = createElement("input", { autocomplete: "off", ...attributes });
  return createElement("label.field", createElement("span", label), input);
}

export function renderSelectField(label, name, values, selectedValue) {
  const select = createElement("select", { name }, renderOptions(values, selectedValue));
  return createElement("label.field", createElement("span", label), select);
}

/** Renders a select from `{value: text}` entries. */
export function renderChoiceField(label, textByValue, { value: selectedValue, ...attributes }) {
  const options = Object.entries(textByValue).map(([value, text]) =>
    createElement("option", { value, selected: value === selectedValue }, text),
  );
  const select = createElement("select", attributes, options);
  return createElement("label.field", createElement("span", label), select);
}

/** Renders `control` with a sentence of explanation below it. */
export function renderWithHint(control, hint) {
  return createElement("div.hinted-control", control, createElement("p.hint", hint));
}

export function renderOptions(values, selectedValue) {
  return values.map((value) =>
    createElement("option", { selected: value === selectedValue }, value),
  );
}

export function renderCheckbox(label, attributes) {
  const input = createElement("input", { type: "checkbox", ...attributes });
  return createElement("label.checkbox", input, label);
}

/** Renders a form that calls `onSubmit(values)` and displays any error that it throws. */
export function renderForm(onSubmit, ...children) {
  const errorMessage = createElement("p.error-message", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    errorMessage.textContent = "";
    runWithBusyState(form.querySelector("[type=submit]"), () =>
      onSubmit(getFormValues(form)),
    ).catch((error) => (errorMessage.textContent = error.message));
  };
  const form = createElement("form.stack", { onsubmit }, children, errorMessage);
  return form;
}

/** Returns the trimmed values of the form's text fields, keyed by field name. */
export function getFormValues(form) {
  const entries = [...new FormData(form)].filter(([, value]) => typeof value === "string");
  return Object.fromEntries(entries.map(([name, value]) => [name, value.trim()]));
}

/** Renders `[term, value]` entries, omitting those whose value is null or undefined. */
export function renderDescriptionList(entries) {
  const items = entries
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([term, value]) =>
      createElement("div", createElement("dt", term), createElement("dd", value)),
    );
  return createElement("dl.description-list", items);
}

// Uses `aria-busy` because a `disabled` button loses keyboard focus.
async function runWithBusyState(button, handler) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  try {
    await handler();
  } finally {
    button.ariaBusy = null;
  }
}
