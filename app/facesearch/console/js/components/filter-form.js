// Form for a search's filters and display options.

import { createElement } from "../dom.js";
import { getFormValues, renderButton, renderCheckbox, renderInputField } from "./controls.js";

export class FilterForm {
  #summary = createElement("summary", "Filters");
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    const clearFilters = () => {
      this.element.reset();
      this.#handleChange();
    };
    const fields = createElement(
      "div.filter-fields",
      renderInputField("Label", { name: "label", placeholder: "exactly" }),
      renderDateFields(),
      renderInputField("Metadata field", { name: "field", placeholder: "event" }),
      renderInputField("Metadata value", { name: "value", placeholder: "launch" }),
      renderButton("Clear", clearFilters, "ghost"),
    );
    this.element = createElement(
      "form.filters",
      { onchange: () => this.#handleChange(), onsubmit: (event) => event.preventDefault() },
      createElement("details", this.#summary, fields),
      createElement(
        "div.row.filter-toggles",
        renderCheckbox("One face per photo", { name: "onePerPhoto" }),
        renderCheckbox("Show non-matches", { name: "nonMatches" }),
      ),
    );
  }

  get values() {
    return getFormValues(this.element);
  }

  /** Replaces all values without calling `onChange`. The fields are expanded if a filter is set. */
  setValues(values) {
    setFormValues(this.element, values);
    this.#summary.parentElement.open = this.filterCount > 0 || Boolean(this.validationMessage);
    this.#updateSummary();
  }

  /** The reason why the values are not a valid filter, or null. */
  get validationMessage() {
    const { field, value } = this.values;
    if (value && !field) return `Enter the metadata field that has the value “${value}”.`;
    if (field && !value) return `Enter a value for the metadata field “${field}”.`;
    return validateDates(this.element);
  }

  /** The form's values as fields of a search request. */
  get searchOptions() {
    const { label, field, value, onePerPhoto, nonMatches } = this.values;
    const filter = { ...buildDateFilter(this.values) };
    if (label) filter.label = label;
    if (field && value) filter[`metadata.${field}`] = value;
    return { filter, one_per_photo: Boolean(onePerPhoto), matches_only: !nonMatches };
  }

  get filterCount() {
    return Object.keys(this.searchOptions.filter).length;
  }

  toggleNonMatches() {
    this.element.elements.nonMatches.click();
  }

  #handleChange() {
    this.#updateSummary();
    this.#onChange();
  }

  #updateSummary() {
    this.#summary.textContent = this.filterCount ? `Filters · ${this.filterCount} on` : "Filters";
  }
}

export function renderDateFields() {
  return [
    renderInputField("Taken from", { name: "gte", type: "date", max: "9999-12-31" }),
    renderInputField("Taken until", { name: "lte", type: "date", max: "9999-12-31" }),
  ];
}

/** Returns the `taken_at` filter for the values of the date fields, or null if both are empty. */
export function buildDateFilter({ gte, lte }) {
  return gte || lte ? { taken_at: { ...(gte && { gte }), ...(lte && { lte }) } } : null;
}

/** Returns the reason why the date fields of `form` are invalid, or null. */
export function validateDates(form) {
  const { gte, lte } = form.elements;
  if (gte.validity.badInput || lte.validity.badInput) return "A date is incomplete.";
  return lte.value && gte.value > lte.value ? "“Taken from” is after “Taken until”." : null;
}

/** Resets `form`, then fills it with `values` as returned by `getFormValues`. */
export function setFormValues(form, values) {
  form.reset();
  for (const [name, value] of Object.entries(values)) {
    const input = form.elements[name];
    if (input.type === "checkbox") input.checked = true;
    else input.value = value;
  }
}
