// Lightbox for a grid's items: the full photo, its face boxes, its attributes and edit actions.

import { createFormData } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatJsonValue, formatNumber } from "../format.js";
import {
  renderButton,
  renderDescriptionList,
  renderForm,
  renderIconButton,
  renderSubmitButton,
} from "./controls.js";
import { closeDialogs, openDeleteDialog, openDialog } from "./dialogs.js";
import { renderAnnotatedPhoto, renderThumbnail } from "./images.js";
import { renderNameInput } from "./name-input.js";
import { openPhotoDetailsDialog } from "./photo-details-dialog.js";
import { renderError, renderSpinner } from "./placeholders.js";
import { showErrorToast, showToast } from "./toasts.js";

const OFFSET_BY_KEY = { ArrowLeft: -1, ArrowRight: 1 };
const IS_POSITIVE_BY_KEY = { y: true, n: false };
const DELETE_WARNINGS = {
  face: "No search will find it again. Its photo stays.",
  photo: "The file and all its faces are deleted permanently.",
};

/**
 * Opens the viewer at item `index` of `grid`. `getTarget(item)` returns the item's `imageId`,
 * `faceId` or both, and its search `result` if any. If the user edits or deletes something,
 * `onChange(deletedFaceIds)` is called when the viewer closes. The optional `feedback` has
 * `isPositive(result)` and `toggleExample(result, isPositive)`, to confirm or reject a result.
 */
export function openPhotoViewer(context, grid, index, options) {
  new PhotoViewer(context, grid, options).showItem(index);
}

/** Returns true for the Y shortcut, false for N, and undefined for any other key event. */
export function parseFeedbackKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return undefined;
  return IS_POSITIVE_BY_KEY[event.key?.toLowerCase()];
}

class PhotoViewer {
  #context;
  #paginator;
  #getTarget;
  #feedback;
  #dialog;
  #currentIndex;
  #hasChanges = false;
  #deletedFaceIds = [];
  #positionLabel = createElement("span.viewer-position");
  #body = createElement("div.viewer-body");

  constructor(context, grid, { getTarget, onChange, feedback }) {
    this.#context = context;
    this.#paginator = grid.paginator; // The grid may reload while the viewer is open.
    this.#feedback = feedback;
    this.#getTarget = getTarget;
    const closeButton = renderIconButton("cross", "Close", () => this.#dialog.close());
    closeButton.autofocus = true;
    const toolbar = createElement(
      "div.viewer-toolbar",
      renderIconButton("previous", "Previous", () => this.#showAdjacentItem(-1)),
      renderIconButton("next", "Next", () => this.#showAdjacentItem(1)),
      this.#positionLabel,
      closeButton,
    );
    this.#dialog = openDialog("viewer", "Photo", toolbar, this.#body);
    this.#dialog.addEventListener("keydown", (event) =>
      this.#handleKey(event).catch(showErrorToast),
    );
    // With a history entry of its own, Back closes the viewer instead of leaving the page.
    history.pushState({ ...history.state, isViewerOpen: true }, "");
    const closeViewer = () => this.#dialog.close();
    addEventListener("popstate", closeViewer);
    this.#dialog.addEventListener("close", () => {
      removeEventListener("popstate", closeViewer);
      if (context.signal.aborted) return;
      if (history.state?.isViewerOpen) history.back();
      grid.focusCell(this.#currentIndex);
      if (this.#hasChanges) onChange(this.#deletedFaceIds);
    });
  }

  // Fetches the item again because the signed URLs in the grid's copy may have expired.
  async showItem(index) {
    this.#currentIndex = index;
    const { items, isComplete } = this.#paginator;
    const { imageId, faceId, result } = this.#getTarget(items[index]);
    const { api } = this.#context;
    const total = Math.max(items.length, this.#paginator.firstPage.total ?? 0);
    const totalText = formatNumber(total) + (isComplete || total > items.length ? "" : "+");
    this.#positionLabel.textContent = `${formatNumber(index + 1)} of ${totalText}`;
    this.#setBody(renderSpinner("Loading"));
    try {
      const image = imageId ? await api.get(`/images/${imageId}`) : null;
      const faces = image?.faces ?? [await api.get(`/faces/${faceId}`)];
      const face = faces.find(({ id }) => id === faceId) ?? faces[0];
      if (index === this.#currentIndex) this.#renderItem(image, face, result);
    } catch (error) {
      if (index === this.#currentIndex)
        this.#setBody(renderError(error, () => this.showItem(index)));
    }
  }

  async #handleKey(event) {
    if (event.target.matches("input") || event.altKey) return;
    const offset = OFFSET_BY_KEY[event.key];
    if (offset) return this.#showAdjacentItem(offset);
    const isPositive = parseFeedbackKey(event);
    // The buttons exist only while the result's own face is displayed and selected.
    if (isPositive === undefined || !this.#body.querySelector(".viewer-feedback")) return;
    const { result } = this.#getTarget(this.#paginator.items[this.#currentIndex]);
    const button = this.#body.querySelector(`.viewer-feedback .${isPositive ? "check" : "cross"}`);
    if (this.#feedback.isPositive(result) !== isPositive) button.click();
    await this.#showAdjacentItem(1);
  }

  async #showAdjacentItem(offset) {
    const index = this.#currentIndex + offset;
    const items = await this.#paginator.loadUntil(index + 1);
    if (items[index]) this.showItem(index);
  }

  #setBody(...children) {
    const hadFocus = this.#body.contains(document.activeElement);
    setChildren(this.#body, children);
    if (hadFocus)
      (this.#body.querySelector(".face-box[aria-pressed=true]") ?? this.#dialog).focus();
  }

  // `image` is null for a face added as a vector. `face` is undefined for a photo without faces.
  #renderItem(image, face, result) {
    const onSelect = (selectedFace) => this.#renderItem(image, selectedFace, result);
    const preview = image?.preview_url
      ? renderAnnotatedPhoto({ ...image, url: image.preview_url, selectedFace: face, onSelect })
      : createElement(
          "div.stack",
          renderThumbnail(face?.thumbnail_url),
          createElement("p.hint", "The whole photo is not kept."),
        );
    const canWrite = this.#context.hasScope("write");
    const isResultFace = Boolean(result) && face?.id === result.face_id;
    const editDetails = () =>
      openPhotoDetailsDialog(this.#context, image, () =>
        this.#reloadAfterEdit(image, face, result),
      );
    const downloadUrl = image?.image_url;
    const details = createElement(
      "div.viewer-details.stack",
      createElement("h2", image?.filename ?? `Face ${face.id}`),
      isResultFace && this.#feedback && this.#renderFeedbackButtons(result),
      renderAttributes(image, face, isResultFace ? result : null),
      face?.suggestion && canWrite && this.#renderSuggestionButtons(image, face, result),
      face && canWrite && this.#renderLabelForm(image, face, result),
      createElement(
        "div.row",
        face && this.#renderSearchLink(face),
        downloadUrl && createElement("a.button", { href: downloadUrl, download: "" }, "Download"),
        image && canWrite && renderButton("Edit details", editDetails),
      ),
      canWrite &&
        createElement(
          "div.row.footer",
          face && this.#renderDeleteButton("face", `/faces/${face.id}`, [face]),
          image && this.#renderDeleteButton("photo", `/images/${image.id}`, image.faces),
        ),
    );
    this.#setBody(createElement("div.viewer-image", preview), details);
  }

  // An edit of one face can change the suggestions of the photo's other faces.
  async #reloadAfterEdit(image, face, result) {
    this.#hasChanges = true;
    const { api } = this.#context;
    const index = this.#currentIndex;
    const updatedImage = image && (await api.get(`/images/${image.id}`));
    const faces = updatedImage?.faces ?? [await api.get(`/faces/${face.id}`)];
    const updatedFace = faces.find(({ id }) => id === face?.id) ?? faces[0];
    if (index === this.#currentIndex) this.#renderItem(updatedImage, updatedFace, result);
  }

  #renderFeedbackButtons(result) {
    const updateButtons = () => {
      confirmButton.ariaPressed = this.#feedback.isPositive(result) === true;
      rejectButton.ariaPressed = this.#feedback.isPositive(result) === false;
    };
    const toggleExample = (isPositive) =>
      this.#feedback.toggleExample(result, isPositive).then(updateButtons);
    const confirmButton = renderButton("Confirm", () => toggleExample(true), "check");
    const rejectButton = renderButton("Reject", () => toggleExample(false), "cross");
    updateButtons();
    return createElement("div.row.viewer-feedback", confirmButton, rejectButton);
  }

  #renderSuggestionButtons(image, face, result) {
    const sendFeedback = async (field) => {
      const path = `/classifiers/${face.suggestion.classifier_id}/examples`;
      await this.#context.api.post(path, createFormData({ [field]: face.id }));
      await this.#reloadAfterEdit(image, face, result);
    };
    return createElement(
      "div.row",
      renderButton("Accept the suggestion", () => sendFeedback("face_ids")),
      renderButton("Not them", () => sendFeedback("negative_face_ids")),
    );
  }

  // Replaces the viewer's history entry, so that one Back returns to the page beneath it.
  #renderSearchLink(face) {
    const href = this.#context.buildUrl("search", face.id);
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      history.replaceState(null, "", href);
      dispatchEvent(new HashChangeEvent("hashchange"));
    };
    return createElement("a.button.primary", { href, onclick }, "Find this person");
  }

  #renderLabelForm(image, face, result) {
    const saveLabel = async ({ label }) => {
      await this.#context.api.patch(`/faces/${face.id}`, { label: label || null });
      await this.#reloadAfterEdit(image, face, result);
      showToast("The label is saved.");
    };
    const attributes = { label: "Label", name: "label", value: face.label, required: false };
    const field = renderNameInput(this.#context, attributes);
    const saveButton = renderSubmitButton("Save", "secondary");
    return renderForm(saveLabel, createElement("div.input-group", field, saveButton));
  }

  #renderDeleteButton(resourceName, path, affectedFaces) {
    const deleteResource = async () => {
      await this.#context.api.delete(path);
      this.#deletedFaceIds = affectedFaces.map((face) => face.id);
      this.#hasChanges = true;
      closeDialogs();
      showToast(`The ${resourceName} is deleted.`);
      await this.#context.reloadCollection();
    };
    const confirmDeletion = () =>
      openDeleteDialog(
        `Delete this ${resourceName}?`,
        DELETE_WARNINGS[resourceName],
        deleteResource,
      );
    return renderButton(`Delete ${resourceName}`, confirmDeletion, "danger.ghost");
  }
}

function renderAttributes(image, face, result) {
  const metadata = Object.entries(image?.metadata ?? {});
  return renderDescriptionList([
    ["Person", face?.label],
    ["Suggested", face?.suggestion?.name],
    ["Score", result && `${result.score.toFixed(2)}, ${result.match ? "a match" : "not a match"}`],
    ["Taken", image?.taken_at?.replace("T", " ")],
    ["Size", image && `${image.width} × ${image.height}`],
    ["Faces", image?.faces.length],
    ["Face id", face?.id],
    ["External id", image?.external_id ?? face?.external_id],
    ...metadata.map(([name, value]) => [name, formatJsonValue(value)]),
  ]);
}
