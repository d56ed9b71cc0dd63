// Placeholders for the empty, loading and error states.

import { createElement } from "../dom.js";
import { renderButton } from "./controls.js";

export function renderPlaceholder(title, message, ...actions) {
  const text = [createElement("h2", title), createElement("p", message)];
  return createElement("div.placeholder", text, createElement("div.row", actions));
}

export function renderSpinner(text) {
  return createElement("p.loading", { role: "status" }, text);
}

export function renderError(error, onRetry) {
  const retryButton = renderButton("Try again", onRetry);
  const element = renderPlaceholder("That did not work", error.message, retryButton);
  element.classList.add("error");
  element.role = "alert";
  return element;
}
