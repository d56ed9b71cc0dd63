// Dialog that edits a photo's date, external id and metadata.

import { createElement } from "../dom.js";
import { formatJsonValue } from "../format.js";
import { renderButton, renderIconButton, renderInputField } from "./controls.js";
import { openFormDialog } from "./dialogs.js";

/** Sends only the changed attributes of `image`, then awaits `onSave()`. */
export function openPhotoDetailsDialog(context, image, onSave) {
  const rows = new Set();
  const rowList = createElement("div.stack");
  const addRow = (name, value) => {
    const row = new MetadataRow(name, value, () => rows.delete(row));
    rows.add(row);
    rowList.append(row.element);
    return row;
  };
  for (const [name, value] of Object.entries(image.metadata)) addRow(name, value);
  const datePlaceholder = "2024-05-31 or 2024-05-31T14:30";
  openFormDialog({
    title: "Edit details",
    submitLabel: "Save",
    content: [
      renderInputField("Taken", {
        name: "taken_at",
        value: image.taken_at,
        placeholder: datePlaceholder,
      }),
      renderInputField("External id", {
        name: "external_id",
        value: image.external_id,
        maxlength: 500,
      }),
      rowList,
      createElement(
        "div.row",
        renderButton("Add a field", () => addRow("", "").focusName()),
      ),
    ],
    async onSubmit(values) {
      const attributes = {
        taken_at: values.taken_at || null,
        external_id: values.external_id || null,
        metadata: buildMetadata([...rows]),
      };
      const changes = Object.entries(attributes).filter(
        ([name, value]) => JSON.stringify(value) !== JSON.stringify(image[name]),
      );
      if (!changes.length) return;
      await context.api.patch(`/images/${image.id}`, Object.fromEntries(changes));
      await onSave();
    },
  });
}

function buildMetadata(rows) {
  const valuesByName = new Map();
  for (const { name, value } of rows) {
    if (!name && value === "") continue;
    if (!name) throw new Error(`The value “${formatJsonValue(value)}” needs a field name.`);
    if (valuesByName.has(name)) throw new Error(`The field “${name}” occurs twice.`);
    valuesByName.set(name, value);
  }
  return Object.fromEntries(valuesByName);
}

class MetadataRow {
  #nameInput;
  #valueInput;
  #storedValue;
  #initialText;

  constructor(name, value, onRemove) {
    const nameField = renderInputField("Field", { value: name });
    const valueField = renderInputField("Value", { value: formatJsonValue(value) });
    const removeButton = renderIconButton("cross", `Remove ${name || "this field"}`, () => {
      this.element.remove();
      onRemove();
    });
    this.element = createElement("div.metadata-row", nameField, valueField, removeButton);
    this.#nameInput = nameField.control;
    this.#valueInput = valueField.control;
    this.#storedValue = value;
    this.#initialText = this.#valueInput.value; // An input strips line breaks.
  }

  get name() {
    return this.#nameInput.value.trim();
  }

  /** An unedited value is returned as stored. An edited number, list or object is parsed as JSON. */
  get value() {
    const text = this.#valueInput.value;
    if (text === this.#initialText) return this.#storedValue;
    if (typeof this.#storedValue === "string") return text.trim();
    try {
      return JSON.parse(text);
    } catch {
      if (typeof this.#storedValue !== "object" || this.#storedValue === null) return text.trim();
      throw new Error(`The field “${this.name}” must be valid JSON, such as ["one", "two"].`);
    }
  }

  focusName() {
    this.#nameInput.focus();
  }
}
