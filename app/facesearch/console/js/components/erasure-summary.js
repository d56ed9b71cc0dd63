// The effects of an erasure plan: its counts, the people deleted and the shared photos.

import { createElement, setChildren } from "../dom.js";
import { formatNumber } from "../format.js";
import { renderBatchLoader } from "./batch-loader.js";
import { renderDescriptionList } from "./controls.js";
import { renderOutlinedFaces } from "./face-checklist.js";

const DEBOUNCE_MS = 250;
const STALE_MESSAGE = "The plan is out of date. Choose Erase permanently to review a new one.";

export class ErasureSummary {
  element = createElement("section.stack", { "aria-label": "Result of the erasure" });
  #context;
  #timeoutId;

  constructor(context, plan) {
    this.#context = context;
    setChildren(this.element, this.#renderPlan(plan));
  }

  /** Displays the plan that `fetchPlan()` resolves to, unless a later call supersedes this one. */
  update(fetchPlan) {
    clearTimeout(this.#timeoutId);
    const timeoutId = setTimeout(async () => {
      const content = await fetchPlan().then((plan) => this.#renderPlan(plan), renderPlanError);
      if (timeoutId === this.#timeoutId) setChildren(this.element, content);
    }, DEBOUNCE_MS);
    this.#timeoutId = timeoutId;
  }

  #renderPlan(plan) {
    const sharedCount = plan.original_image_ids.length;
    const sharedAction = plan.shared_photos === "redact" ? "redacted" : "deleted";
    const totals = renderDescriptionList([
      ["Faces erased", formatNumber(plan.face_ids.length)],
      ["Photos deleted", formatNumber(plan.image_ids.length)],
      [`Shared photos ${sharedAction}`, formatNumber(sharedCount)],
      ["People deleted", plan.names.join(", ") || "None"],
    ]);
    const sharedPhotos = sharedCount > 0 && this.#renderSharedPhotos(plan);
    return [createElement("h2", "Result"), totals, sharedPhotos];
  }

  #renderSharedPhotos(plan) {
    const erasedIds = new Set(plan.face_ids);
    const renderItem = (image) => {
      const erasedFaces = image.faces.filter((face) => erasedIds.has(face.id));
      const caption = createElement("p.hint", image.filename);
      return createElement("li", renderOutlinedFaces(image, erasedFaces), caption);
    };
    const list = createElement("ul.shared-photos", { "aria-label": "Shared photos" });
    const appendImages = (images) => list.append(...images.map(renderItem));
    const imageIds = plan.original_image_ids;
    return [list, renderBatchLoader(this.#context, "images", imageIds, appendImages)];
  }
}

function renderPlanError(error) {
  const message = error.problem?.code === "stale_plan" ? STALE_MESSAGE : error.message;
  return createElement("p.error-message", { role: "alert" }, message);
}
