// Saves examples under a name.

import { showToast } from "./components/toasts.js";

/**
 * Creates the person named in `formData`, or adds its examples to the person who already has that
 * name. Resolves to the person.
 */
export async function enrollPerson(context, formData) {
  try {
    return await context.api.post("/classifiers", formData);
  } catch (error) {
    if (error.problem?.code !== "classifier_exists") throw error;
    formData.delete("name");
    const path = `/classifiers/${error.problem.classifier_id}/examples`;
    const person = await context.api.post(path, formData);
    showToast(`Added to the existing person ${person.name}.`);
    return person;
  }
}
