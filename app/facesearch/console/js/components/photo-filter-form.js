// Form for the Photos page's text, person and date filters and its sort order.

import { createElement } from "../dom.js";
import { getFormValues, renderButton, renderInputField } from "./controls.js";
import { buildDateFilter, renderDateFields, setFormValues, validateDates } from "./filter-form.js";
import { renderNameInput } from "./name-input.js";

const SORT_LABELS = {
  id: "First added",
  "-id": "Last added",
  "-taken_at": "Newest taken",
  taken_at: "Oldest taken",
  filename: "File name, A to Z",
  "-filename": "File name, Z to A",
};

export class PhotoFilterForm {
  constructor(context, initialValues, onChange) {
    const options = Object.entries(SORT_LABELS).map(([value, label]) =>
      createElement("option", { value }, label),
    );
    const clearFilters = () => {
      this.element.reset();
      onChange();
    };
    this.element = createElement(
      "form.filter-fields",
      { role: "search", onchange: onChange, onsubmit: (event) => event.preventDefault() },
      renderInputField("Text", {
        name: "q",
        placeholder: "file name, caption or id",
        maxlength: 500,
      }),
      renderNameInput(context, { label: "Person", name: "person", required: false }),
      renderDateFields(),
      createElement(
        "label.field",
        createElement("span", "Sort by"),
        createElement("select", { name: "sort" }, options),
      ),
      renderButton("Clear", clearFilters, "ghost"),
    );
    setFormValues(this.element, initialValues);
  }

  get values() {
    return getFormValues(this.element);
  }

  get validationMessage() {
    return validateDates(this.element);
  }

  /** The query parameters of `GET /images` that filter the list. */
  get filterQuery() {
    const { q, person } = this.values;
    const filter = buildDateFilter(this.values);
    return {
      ...(q && { q }),
      ...(person && { person }),
      ...(filter && { filter: JSON.stringify(filter) }),
    };
  }
}
