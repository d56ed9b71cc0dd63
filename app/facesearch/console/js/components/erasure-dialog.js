// Dialog that shows the plan of a person's erasure for review, then executes that plan.

import { createFormData } from "../api.js";
import { createElement } from "../dom.js";
import { formatCount } from "../format.js";
import { renderCheckbox, renderChoiceField, renderWithHint } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { ErasureSummary } from "./erasure-summary.js";
import { FaceChecklist } from "./face-checklist.js";
import { showToast } from "./toasts.js";

const SHARED_PHOTO_OPTIONS = { redact: "Black out this person's face", delete: "Delete the file" };
const REPLAN_NOTICE = "The plan is out of date, so nothing was erased. Review this new plan.";
const PENDING_MESSAGE = "Erasing. This cannot be cancelled, and continues if you leave the page.";
const NO_RESPONSE_MESSAGE =
  "The server did not respond, but the erasure may have run. Check Erasures under Settings.";

/** `previousChoices` is the request for a plan that became stale. Its choices are preselected. */
export async function openErasureDialog(context, person, previousChoices = null) {
  const requestErasure = (fields) => context.api.post("/erasures", createFormData(fields));
  const plan = await requestErasure({ classifier_id: person.id, dry_run: true });
  if (context.signal.aborted) return;

  const getChoices = () => ({
    plan_id: plan.plan_id,
    exclude_face_ids: plannedFaces.getFaceIds(false),
    include_face_ids: nearMisses.getFaceIds(true),
    shared_photos: sharedPhotosField.querySelector("select").value,
    block_uploads: blockCheckbox.querySelector("input").checked,
  });
  const summary = new ErasureSummary(context, plan);
  const onChange = () => summary.update(() => requestErasure({ ...getChoices(), dry_run: true }));

  const excludedIds = new Set(previousChoices?.exclude_face_ids);
  const includedIds = new Set(previousChoices?.include_face_ids);
  const plannedFaces = new FaceChecklist(context, "Faces to erase", { onChange });
  plannedFaces.appendFaces(sortDoubtfulFirst(plan, person), (face) => !excludedIds.has(face.id));
  const nearMisses = new FaceChecklist(context, "Similar faces", { onChange });
  nearMisses.appendFaces(plan.near_misses, (face) => includedIds.has(face.id));
  const sharedPhotosField = renderChoiceField("Photos with other people", SHARED_PHOTO_OPTIONS, {
    value: previousChoices?.shared_photos,
    onchange: onChange,
  });
  const blockCheckbox = renderCheckbox("Block this person in future uploads", {
    checked: previousChoices?.block_uploads,
  });
  if (previousChoices) onChange();

  const executePlan = async () => {
    const choices = getChoices();
    try {
      const erasure = await requestErasure(choices);
      showToast(`Erased ${formatCount(erasure.face_ids.length, "face")}.`);
      if (!context.signal.aborted) context.navigateTo("people");
    } catch (error) {
      const { code = "unreachable" } = error.problem ?? {}; // A proxy's error page has no code.
      if (code === "unreachable") throw new Error(NO_RESPONSE_MESSAGE);
      if (code !== "stale_plan") throw error;
      if (context.signal.aborted) throw new Error("The plan is out of date. Nothing was erased.");
      await openErasureDialog(context, person, choices);
    }
  };

  const scopeNotice =
    `This covers only the collection ${context.collection.name}. ` +
    "Other collections and existing backups are not changed. It cannot be undone.";
  const dialog = openFormDialog({
    title: `Erase ${person.name}?`,
    submitLabel: "Erase permanently",
    pendingMessage: PENDING_MESSAGE,
    isDestructive: true,
    onSubmit: executePlan,
    content: [
      previousChoices && createElement("p.error-message", { role: "alert" }, REPLAN_NOTICE),
      createElement("p.notice", scopeNotice),
      plan.faces.length > 0 && [
        createElement("h3", "Faces to erase"),
        createElement("p", "The least certain come first. Deselect any face of someone else."),
        plannedFaces.element,
      ],
      plan.near_misses.length > 0 && [
        createElement("h3", "Similar faces"),
        createElement("p", "These are kept. Select any face that is this person."),
        nearMisses.element,
      ],
      summary.element,
      renderWithHint(sharedPhotosField, "With either choice, the other people remain searchable."),
      renderWithHint(
        blockCheckbox,
        "Keeps their name and face features, in order to reject or redact new photos of them.",
      ),
    ],
  });
  // Enter on a checkbox would submit the form, and so erase in the middle of the review.
  dialog.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.target.matches("button")) event.preventDefault();
  });
}

// The API lists the best match first. An outlier matches itself, so its rank is too high.
function sortDoubtfulFirst(plan, person) {
  const outlierIds = new Set(person.outliers.map((outlier) => outlier.face_id));
  return plan.faces.toReversed().sort((a, b) => outlierIds.has(b.id) - outlierIds.has(a.id));
}
