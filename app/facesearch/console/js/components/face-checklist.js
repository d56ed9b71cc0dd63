// List of face thumbnails with checkboxes, for reviewing many faces before one action.

import { createElement, setChildren } from "../dom.js";
import { formatNumber } from "../format.js";
import { renderButton, renderIconButton } from "./controls.js";
import { openInfoDialog } from "./dialogs.js";
import { renderAnnotatedPhoto, renderThumbnail } from "./images.js";

export class FaceChecklist {
  #context;
  #onChange;
  #isReadOnly;
  #list;
  #checkboxesById = new Map();
  #isCheckedByDefault = true; // The state of faces that are not listed yet.
  #selectionStatus = createElement("p.hint", { role: "status" });

  /** `onChange` is called when the user changes the selection. */
  constructor(context, label, { onChange = () => {}, isReadOnly = false } = {}) {
    this.#context = context;
    this.#onChange = onChange;
    this.#isReadOnly = isReadOnly;
    const onchange = () => this.#handleChange();
    this.#list = createElement("ul.thumbnail-list.scrollable", { "aria-label": label, onchange });
    const buttons = createElement(
      "div.row",
      renderButton("Select all", () => this.#setAllChecked(true), "ghost"),
      renderButton("Select none", () => this.#setAllChecked(false), "ghost"),
    );
    const toolbar = !isReadOnly && createElement("div.row-between", this.#selectionStatus, buttons);
    this.element = createElement("div.stack.face-checklist", toolbar, this.#list);
  }

  /** Returns the ids of the listed faces whose checkbox state is `isChecked`. */
  getFaceIds(isChecked) {
    const entries = [...this.#checkboxesById].filter(([, input]) => input.checked === isChecked);
    return entries.map(([faceId]) => faceId);
  }

  /** A face that is not listed follows the latest "Select all" or "Select none". */
  isChecked(faceId) {
    return this.#checkboxesById.get(faceId)?.checked ?? this.#isCheckedByDefault;
  }

  /** `isChecked(face)` gives the initial state of each checkbox. */
  appendFaces(faces, isChecked = () => this.#isCheckedByDefault) {
    for (const face of faces) this.#list.append(this.#renderItem(face, isChecked(face)));
    this.#updateStatus();
  }

  clear() {
    this.#checkboxesById.clear();
    setChildren(this.#list);
  }

  #renderItem(face, checked) {
    const attributes = { type: "checkbox", "aria-label": `Face ${face.id}`, checked };
    const checkbox = createElement("input", { ...attributes, hidden: this.#isReadOnly });
    checkbox.disabled = this.#isReadOnly;
    this.#checkboxesById.set(face.id, checkbox);
    return createElement(
      "li.face-choice",
      createElement("label", renderThumbnail(face.thumbnail_url, "lazy"), checkbox),
      face.image_id &&
        renderIconButton("expand", "Show the photo", () => openFacePhoto(this.#context, face)),
      face.label && createElement("p.hint", { title: face.label }, face.label),
    );
  }

  #setAllChecked(isChecked) {
    this.#isCheckedByDefault = isChecked;
    for (const checkbox of this.#checkboxesById.values()) checkbox.checked = isChecked;
    this.#handleChange();
  }

  #handleChange() {
    this.#updateStatus();
    this.#onChange();
  }

  #updateStatus() {
    const counts = [this.getFaceIds(true).length, this.#checkboxesById.size].map(formatNumber);
    this.#selectionStatus.textContent = `${counts.join(" of ")} selected`;
  }
}

/** Renders the preview of `image` with non-interactive boxes around `faces`. */
export function renderOutlinedFaces(image, faces) {
  if (!image.preview_url) return createElement("p.hint", "The photo's file is not stored.");
  const { width, height, preview_url: url } = image;
  const selectedFace = faces.length === 1 ? faces[0] : null;
  const photo = renderAnnotatedPhoto({ url, width, height, faces, selectedFace });
  photo.inert = true;
  return photo;
}

async function openFacePhoto(context, face) {
  const image = await context.api.get(`/images/${face.image_id}`);
  const photo = createElement("div.face-photo", renderOutlinedFaces(image, [face]));
  openInfoDialog(image.filename, photo);
}
