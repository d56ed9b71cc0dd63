// Dialogs that merge one person into another.

import { createElement } from "../dom.js";
import { formatCount } from "../format.js";
import { renderWithHint } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { renderThumbnail } from "./images.js";
import { renderNameInput } from "./name-input.js";
import { showToast } from "./toasts.js";

// The `max_examples` of a list. More than 1, since a thumbnail needs a positive example.
export const MAX_LISTED_EXAMPLES = 20;

export function renderPersonThumbnail(person) {
  return renderThumbnail(person.examples.find((example) => example.positive)?.thumbnail_url);
}

/** Asks which person `source` is merged into, then asks for confirmation. */
export function openMergeDialog(context, source) {
  openFormDialog({
    title: `Merge ${source.name}`,
    submitLabel: "Continue",
    content: renderWithHint(
      renderNameInput(context, { label: "Merge into" }),
      "Use this when one person has two entries. The name that you enter here is kept.",
    ),
    async onSubmit({ name }) {
      const query = { name, max_examples: MAX_LISTED_EXAMPLES };
      const [target] = (await context.api.get("/classifiers", query)).classifiers;
      if (!target) throw new Error(`No person is named ${name}. Choose an existing person.`);
      if (target.id === source.id) throw new Error(`Choose a person other than ${source.name}.`);
      openMergeConfirmation(context, source, target);
    },
  });
}

export function openMergeConfirmation(context, source, target) {
  const renderFigure = (person) =>
    createElement(
      "figure",
      renderPersonThumbnail(person),
      createElement(
        "figcaption",
        createElement("b", person.name),
        createElement("span.hint", formatCount(person.photo_count, "photo")),
      ),
    );
  const warning =
    `The faces and examples of ${source.name} move to ${target.name}, ` +
    `and the entry ${source.name} is deleted. This cannot be undone.`;
  openFormDialog({
    title: `Merge ${source.name} into ${target.name}?`,
    submitLabel: "Merge",
    isDestructive: true,
    content: [
      createElement("div.merge-preview", [source, target].map(renderFigure)),
      createElement("p", warning),
    ],
    async onSubmit() {
      await context.api.post(`/classifiers/${target.id}/merge`, { classifier_id: source.id });
      showToast(`Merged ${source.name} into ${target.name}.`);
      context.navigateTo("people", target.id);
    },
  });
}
