// Read-only text field with a button that copies its value.

import { createElement } from "../dom.js";
import { renderButton, renderInputField } from "./controls.js";
import { showToast } from "./toasts.js";

export function renderCopyField(label, value) {
  const field = renderInputField(label, { value, readonly: true });
  const copyValue = async () => {
    field.querySelector("input").select();
    // `navigator.clipboard` is undefined on plain HTTP, except on loopback.
    if (navigator.clipboard) await navigator.clipboard.writeText(value);
    else if (!document.execCommand("copy")) throw new Error("Copy the selected text manually.");
    showToast("Copied.");
  };
  return createElement("div.input-group", field, renderButton("Copy", copyValue));
}
