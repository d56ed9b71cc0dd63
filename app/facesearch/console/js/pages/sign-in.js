// Sign-in page: prompts for an API key.

import { apiKeyStorage } from "../api.js";
import { renderLogo } from "../components/app-header.js";
import { renderForm, renderInputField, renderSubmitButton } from "../components/controls.js";
import { createElement } from "../dom.js";

// Printable ASCII, which is valid in an HTTP header. Surrounding whitespace is trimmed on submit.
const API_KEY_PATTERN = "\\s*[!-~][ -~]*\\s*";

/** `authError`, if given, is the error with which the server rejected the previous key. */
export function renderSignInPage(onSignIn, authError) {
  const handleSubmit = ({ key }) => {
    apiKeyStorage.set(key);
    return onSignIn();
  };
  const keyField = renderInputField("API key", {
    name: "key",
    type: "password",
    required: true,
    pattern: API_KEY_PATTERN,
    title: "A key has only plain letters, digits and signs.",
    autocomplete: "current-password",
  });
  const form = renderForm(handleSubmit, keyField, renderSubmitButton("Sign in"));
  form.querySelector(".error-message").textContent = authError?.message ?? "";
  const hint = "The server showed a key on its first start. This tab keeps it until you close it.";
  const panel = createElement(
    "div.corner-marks.stack",
    renderLogo(),
    createElement("h1", "Find a face in your archive."),
    form,
    createElement("p.hint", hint),
  );
  return createElement("main.sign-in", panel);
}
