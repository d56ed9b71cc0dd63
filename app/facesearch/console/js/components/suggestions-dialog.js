// Dialog that confirms or rejects a person's suggested faces in bulk.

import { createFormData } from "../api.js";
import { createElement } from "../dom.js";
import { formatCount } from "../format.js";
import { renderButton } from "./controls.js";
import { openInfoDialog } from "./dialogs.js";
import { FaceChecklist } from "./face-checklist.js";
import { showToast } from "./toasts.js";

const PAGE_SIZE = 200;

/** `postExamples(formData)` adds examples to `person`. Only the listed faces are ever sent. */
export async function openSuggestionsDialog(context, person, postExamples) {
  const checklist = new FaceChecklist(context, "Suggested faces");
  const paginationHint = createElement("p.hint", "More suggestions follow after these.");
  const controls = createElement("div.stack", checklist.element, paginationHint);

  // Resolves to the number of faces listed. A face that the user deselected stays deselected.
  const loadSuggestions = async () => {
    const page = await context.api.get("/faces", { suggested: person.id, limit: PAGE_SIZE });
    const deselectedIds = new Set(checklist.getFaceIds(false));
    const faces = page.faces.toSorted((a, b) => a.suggestion?.score - b.suggestion?.score);
    checklist.clear();
    checklist.appendFaces(faces, (face) => !deselectedIds.has(face.id));
    paginationHint.hidden = !page.next_cursor;
    return faces.length;
  };

  const submitSelection = async (fieldName, resultVerb) => {
    const faceIds = checklist.getFaceIds(true);
    if (!faceIds.length) throw new Error("Select at least one face.");
    // Prevents a confirmation and a rejection of the same faces from running concurrently.
    for (const button of buttons) button.disabled = true;
    try {
      await postExamples(createFormData({ [fieldName]: faceIds }));
      showToast(`${resultVerb} ${formatCount(faceIds.length, "face")}.`);
    } finally {
      const faceCount = await loadSuggestions().finally(() => {
        for (const button of buttons) button.disabled = false;
      });
      if (!faceCount) dialog.close();
    }
  };
  const buttons = [
    renderButton("Confirm selected", () => submitSelection("face_ids", "Confirmed"), "primary"),
    renderButton("Reject selected", () => submitSelection("negative_face_ids", "Rejected")),
  ];

  if (!(await loadSuggestions())) return showToast("There are no suggestions left to review.");
  const instructions =
    "The least similar faces come first. Confirming labels a face with this name. " +
    "A rejected face is not suggested for this person again.";
  const content = [createElement("p", instructions), controls];
  const dialog = openInfoDialog(`Is this ${person.name}?`, content, buttons);
}
