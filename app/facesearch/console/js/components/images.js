// Thumbnails, grid cells and photos with face bounding boxes.

import { createElement } from "../dom.js";

/** The CSS background shows a silhouette while the image loads, or if it is missing. */
export function renderThumbnail(url, loading = "eager") {
  const onerror = (event) => event.target.classList.add("failed");
  const onload = (event) => event.target.classList.remove("failed");
  const attributes = { loading, src: url, alt: "", draggable: "false", onerror, onload };
  return createElement("span.thumbnail", url && createElement("img", attributes));
}

/** Renders a VirtualGrid cell, which is a link if `href` is given and otherwise a button. */
export function renderGridCell({ image, title, subtitle, annotation, href, onClick, overlays }) {
  const caption = createElement(
    "span.caption",
    createElement(
      "span.caption-line",
      createElement("b", { title }, title),
      annotation && createElement("span.annotation", annotation),
    ),
    createElement("span.subtitle", { title: subtitle }, createElement("bdi", subtitle)),
  );
  const action = href
    ? createElement("a.cell-action", { href }, image, caption)
    : createElement("button.cell-action", { type: "button", onclick: onClick }, image, caption);
  return createElement("li.grid-cell", action, overlays);
}

/** Returns the face's label, its suggested name with a question mark, or null. */
function formatFaceName({ label, suggestion }) {
  return label ?? (suggestion ? `${suggestion.name}?` : null);
}

/**
 * Renders a photo with a button over each face, which calls `onSelect(face, index)`. `width`,
 * `height` and the boxes are in pixels of the original photo; the image at `url` may be smaller.
 */
export function renderAnnotatedPhoto({ url, width, height, faces, selectedFace, onSelect }) {
  const faceBoxes = faces.map((face, index) => {
    const name = formatFaceName(face);
    const button = createElement("button.face-box", {
      type: "button",
      title: name,
      "aria-label": name ?? `Face ${index + 1}`,
      "aria-pressed": String(face === selectedFace),
      onclick: () => onSelect(face, index),
    });
    if (name) button.append(createElement("span.face-name", name));
    button.classList.toggle("suggested", !face.label && Boolean(name));
    // The photo clips its content, so a name near an edge is placed toward the centre.
    button.classList.toggle("near-bottom", face.box.y + face.box.height > 0.9 * height);
    button.classList.toggle("near-right", face.box.x > 0.7 * width);
    Object.assign(button.style, {
      left: formatPercentage(face.box.x, width),
      top: formatPercentage(face.box.y, height),
      width: formatPercentage(face.box.width, width),
      height: formatPercentage(face.box.height, height),
    });
    return button;
  });
  const image = createElement("img", { src: url, alt: "" });
  const photo = createElement("div.annotated-photo", image, faceBoxes);
  photo.style.setProperty("--aspect-ratio", width / height);
  return photo;
}

function formatPercentage(value, total) {
  return `${(100 * value) / total}%`;
}
