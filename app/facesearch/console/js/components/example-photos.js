// Components that display a person's examples: local photos and stored faces.

import { createFormData, rootApi } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { renderIconButton } from "./controls.js";
import { renderAnnotatedPhoto, renderThumbnail } from "./images.js";
import { renderSpinner } from "./placeholders.js";
import { showErrorToast } from "./toasts.js";

const MAX_PHOTOS = 100;
const MIN_FACE_QUALITY = 0.5; // The API's minimum for a query face.

/** Local photos with their detected faces. The user selects a face where a photo has several. */
export class ExamplePhotos {
  element = createElement("div.example-photos");
  #photos = []; // {file, element}; detection adds `detection` and `selectedFace`, or `errorMessage`

  constructor(onChange = () => {}) {
    this.onChange = onChange;
  }

  get photoCount() {
    return this.#photos.length;
  }

  get isDetecting() {
    return this.#photos.some((photo) => !photo.detection && !photo.errorMessage);
  }

  get needsFaceSelection() {
    return this.#photos.some((photo) => photo.detection && !photo.selectedFace);
  }

  get selectedFaces() {
    return this.#photos.flatMap((photo) => photo.selectedFace ?? []);
  }

  /** The `examples` and `box` request fields for the photos that have a selected face. */
  get formFields() {
    const photos = this.#photos.filter((photo) => photo.selectedFace);
    return {
      examples: photos.map((photo) => photo.file),
      box: photos.map((photo) => photo.selectedFace.box),
    };
  }

  /** Adds a photo of another instance, with its detected and selected faces. */
  copyPhoto(photo) {
    const copy = { ...photo, element: createElement("figure.example-photo") };
    this.#photos.push(copy);
    this.element.append(this.#renderPhoto(copy));
  }

  /** Captions the photos with the `query_faces` of a search that was sent with `selectedFaces`. */
  showQueryFaces(selectedFaces, queryFaces) {
    for (const photo of this.#photos) {
      const queryFace = queryFaces[selectedFaces.indexOf(photo.selectedFace)];
      if (!queryFace) continue;
      const { quality } = queryFace;
      const isLowQuality = quality !== null && quality < MIN_FACE_QUALITY;
      const qualityText = quality === null ? "" : ` · quality ${quality.toFixed(2)}`;
      const caption = photo.element.querySelector(".query-face");
      caption.textContent = (isLowQuality ? "Unclear face" : "Outlined face used") + qualityText;
      caption.classList.toggle("low-quality", isLowQuality);
    }
  }

  /** Resolves to the last photo if its selected face does not match the first photo's. */
  async findMismatchedPhoto() {
    const { examples, box } = this.formFields;
    if (examples.length < 2) return null;
    const { selectedFaces } = this;
    const fields = { first: examples[0], second: examples.at(-1), box: [box[0], box.at(-1)] };
    // The check is advisory, and the search itself reports an unusable photo.
    const verification = await rootApi.post("/verify", createFormData(fields)).catch(() => null);
    if (verification?.match !== false || this.selectedFaces[0] !== selectedFaces[0]) return null;
    return this.#photos.find((photo) => photo.selectedFace === selectedFaces.at(-1));
  }

  async addFiles(files) {
    if (this.photoCount + files.length > MAX_PHOTOS) {
      showErrorToast(
        new Error(`A person takes ${MAX_PHOTOS} example photos at most. A few are enough.`),
      );
      return this.onChange();
    }
    for (const photo of this.#photos) if (photo.errorMessage) photo.element.remove();
    this.#photos = this.#photos.filter((photo) => !photo.errorMessage);
    const newPhotos = files.map((file) => ({
      file,
      element: createElement("figure.example-photo"),
    }));
    this.#photos.push(...newPhotos);
    this.element.append(...newPhotos.map((photo) => this.#renderPhoto(photo)));
    this.onChange();
    await Promise.all(newPhotos.map((photo) => this.#detectFaces(photo)));
    // The user may have removed the photos during detection.
    if (newPhotos.some((photo) => this.#photos.includes(photo))) this.onChange();
  }

  // Requests a preview because the file may be rotated or in a format that browsers cannot decode.
  async #detectFaces(photo) {
    const { file } = photo;
    try {
      const detection = await rootApi.post("/detect?preview=true", createFormData({ file }));
      if (detection.faces.length) photo.detection = detection;
      else photo.errorMessage = `${file.name}: no face was found. Try one where the face is clear.`;
      if (detection.faces.length === 1) [photo.selectedFace] = detection.faces;
    } catch (error) {
      photo.errorMessage = error.message;
    }
    this.#renderPhoto(photo);
  }

  #renderPhoto(photo) {
    const removeButton = renderIconButton("cross", `Remove ${photo.file.name}`, () => {
      this.#photos = this.#photos.filter((otherPhoto) => otherPhoto !== photo);
      photo.element.remove();
      this.onChange();
    });
    photo.element.classList.toggle("multiple-faces", photo.detection?.faces.length > 1);
    return setChildren(photo.element, this.#renderPreview(photo), removeButton);
  }

  #renderPreview(photo) {
    const { detection, selectedFace, file, errorMessage } = photo;
    if (errorMessage) return createElement("p.error-message", { role: "alert" }, errorMessage);
    if (!detection) return renderSpinner("Finding faces");
    const onSelect = (face, index) => {
      photo.selectedFace = face;
      this.#renderPhoto(photo).querySelectorAll(".face-box")[index].focus();
      this.onChange();
    };
    return [
      renderAnnotatedPhoto({ ...detection, url: detection.preview, selectedFace, onSelect }),
      selectedFace
        ? createElement(
            "figcaption",
            { title: file.name },
            file.name,
            createElement("span.query-face"),
          )
        : createElement(
            "figcaption.selection-prompt",
            `${detection.faces.length} faces. Pick one.`,
          ),
    ];
  }
}

/** Renders thumbnail lists of the positive and negative `examples`, read-only without `onRemove`. */
export function renderExampleLists(examples, onRemove) {
  const renderItem = (example) =>
    createElement(
      "li",
      renderThumbnail(example.thumbnail_url),
      onRemove && renderIconButton("cross", "Remove this example", () => onRemove(example)),
    );
  const renderList = (title, isPositive) => {
    const items = examples.filter((example) => example.positive === isPositive).map(renderItem);
    if (!items.length) return null;
    return createElement(
      "section.example-list",
      createElement("h3", `${title} · ${items.length}`),
      createElement("ul.thumbnail-list", { "aria-label": title }, items),
    );
  };
  return [renderList("Examples", true), renderList("Not them", false)];
}
