// Dialog for uploading example photos of one person.

import { createFormData } from "../api.js";
import { createElement } from "../dom.js";
import { openFormDialog } from "./dialogs.js";
import { ExamplePhotos } from "./example-photos.js";
import { listenForFiles, renderFilePicker } from "./file-input.js";

/** `onSubmit` receives FormData with the photos, their face boxes and the `extraFields` values. */
export function openExampleDialog({ title, extraFields, onSubmit }) {
  const photos = new ExamplePhotos();
  const addFiles = (files) => photos.addFiles(files);
  const dropzone = createElement(
    "div.dropzone",
    createElement(
      "p",
      "Drop or paste photos of the person. Three to five from different days work best.",
    ),
    renderFilePicker("Choose photos", addFiles),
  );
  const dialog = openFormDialog({
    title,
    submitLabel: "Save",
    content: [extraFields, dropzone, photos.element],
    onSubmit(values) {
      if (photos.isDetecting)
        throw new Error("The photos are still being read. Try again shortly.");
      if (photos.needsFaceSelection)
        throw new Error("Pick the person's face in each photo with several.");
      if (!photos.formFields.examples.length)
        throw new Error("Add a photo that shows the person's face.");
      return onSubmit(createFormData({ ...values, ...photos.formFields }));
    },
  });
  listenForFiles(dialog, addFiles);
}
