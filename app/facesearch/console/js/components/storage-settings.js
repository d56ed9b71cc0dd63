// Form for what a collection stores and for how long.

import { createElement, setChildren } from "../dom.js";
import { formatCount, formatDateTime } from "../format.js";
import {
  renderCheckbox,
  renderForm,
  renderInputField,
  renderSubmitButton,
  renderWithHint,
} from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { DAY_MS, formatLocalTime, parseExpiry, renderExpiryField } from "./expiry-field.js";
import { showToast } from "./toasts.js";

/** Renders the `keepOriginals` and `keepPreviews` checkboxes with the values of `collection`. */
export function renderStorageCheckboxes({ keep_originals: originals, keep_previews: previews }) {
  return [
    renderWithHint(
      renderCheckbox("Keep original files", { name: "keepOriginals", checked: originals }),
      "Without them, new photos can be searched but not downloaded or processed again.",
    ),
    renderWithHint(
      renderCheckbox("Keep previews", { name: "keepPreviews", checked: previews }),
      "Stores a small JPEG of each new photo, so that it can be viewed without its original.",
    ),
  ];
}

export function renderStorageSettings(context) {
  const fieldsElement = createElement("div.stack");
  const resetFields = () => setChildren(fieldsElement, renderFields(context.collection));
  const saveChanges = async (changes) => {
    await context.api.patch("", changes);
    await context.reloadCollection();
    resetFields();
    showToast("Settings saved.");
  };
  const onSubmit = async (values) => {
    const changes = getChanges(context.collection, values);
    const warnings = listDeletionWarnings(context.collection, changes);
    if (!warnings.length) return saveChanges(changes);
    openFormDialog({
      title: "Delete automatically?",
      submitLabel: "Save",
      isDestructive: true,
      content: warnings.map((warning) => createElement("p", warning)),
      onSubmit: () => saveChanges(changes),
    });
  };
  resetFields();
  return renderForm(onSubmit, fieldsElement, createElement("div.row", renderSubmitButton("Save")));
}

function renderFields(collection) {
  const retentionField = renderInputField("Retention in days", {
    name: "retentionDays",
    type: "number",
    min: 0,
    max: 100_000,
    step: "any",
    value: collection.retention_days,
  });
  return [
    renderStorageCheckboxes(collection),
    renderWithHint(
      retentionField,
      "Each photo is deleted this many days after its upload. Leave it empty to keep photos.",
    ),
    renderWithHint(
      renderExpiryField("Collection expiry", { value: collection.expires_at }),
      "The whole collection is deleted at this local time. Leave it empty to keep the collection.",
    ),
  ];
}

// Unchanged fields are omitted, so that a save does not overwrite another user's change.
function getChanges(collection, { keepOriginals, keepPreviews, retentionDays, expiresAt }) {
  const settings = {
    keep_originals: Boolean(keepOriginals),
    keep_previews: Boolean(keepPreviews),
    retention_days: retentionDays ? Number(retentionDays) : null,
  };
  if (settings.retention_days === 0) throw new Error("Retention must be more than 0 days.");
  const changes = Object.entries(settings).filter(([name, value]) => value !== collection[name]);
  if (expiresAt !== formatLocalTime(collection.expires_at)) {
    changes.push(["expires_at", parseExpiry(expiresAt)]);
  }
  return Object.fromEntries(changes);
}

function listDeletionWarnings(collection, { retention_days: days, expires_at: expiresAt }) {
  return [
    days &&
      days < (collection.retention_days ?? Infinity) &&
      `Photos uploaded before ${formatDateTime(Date.now() - days * DAY_MS)} are permanently ` +
        `deleted now, and each other photo ${formatCount(days, "day")} after its upload.`,
    expiresAt &&
      `The collection ${collection.name}, with all its photos and people, is permanently ` +
        `deleted on ${formatDateTime(expiresAt)}.`,
  ].filter(Boolean);
}
