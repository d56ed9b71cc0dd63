// Text field for a person's name, which autocompletes the collection's existing people.

import { createElement, setChildren } from "../dom.js";
import { renderInputField } from "./controls.js";

const MAX_OPTIONS = 10;
const DEBOUNCE_MS = 150;

let nextListId = 0;

/**
 * Returns a `<label>` that contains the input. `label` is its text; the other `attributes` go to
 * the input, which by default is required and named "name".
 */
export function renderNameInput(context, { label = "Name", ...attributes } = {}) {
  const datalist = createElement("datalist", { id: `person-names-${nextListId++}` });
  const field = renderInputField(label, {
    name: "name",
    required: true,
    maxlength: 500,
    pattern: ".*\\S.*",
    list: datalist.id,
    ...attributes,
  });
  const input = field.querySelector("input");
  let timeoutId;

  const loadOptions = async () => {
    const { value } = input;
    const query = { sort: "-photo_count", limit: MAX_OPTIONS, max_examples: 0 };
    if (value.trim()) query.q = value;
    // Autocompletion is optional, so a failed request only leaves the list empty.
    const page = await context.api.get("/classifiers", query).catch(() => ({ classifiers: [] }));
    if (input.value !== value) return;
    const options = page.classifiers.map(({ name }) => createElement("option", { value: name }));
    setChildren(datalist, options);
  };
  input.addEventListener("focus", loadOptions);
  input.addEventListener("input", () => {
    clearTimeout(timeoutId);
    timeoutId = setTimeout(loadOptions, DEBOUNCE_MS);
  });
  field.append(datalist);
  return field;
}
