// Person page: one classifier's examples, suggestions and search results, for the user to review.

import { createFormData } from "../api.js";
import { renderButton, renderWithHint } from "../components/controls.js";
import { openDeleteDialog, openFormDialog } from "../components/dialogs.js";
import { openErasureDialog } from "../components/erasure-dialog.js";
import { openExampleDialog } from "../components/example-dialog.js";
import { renderExampleLists } from "../components/example-photos.js";
import { renderThumbnail } from "../components/images.js";
import { openMergeConfirmation, openMergeDialog } from "../components/merge-dialog.js";
import { renderNameInput } from "../components/name-input.js";
import { SearchResults } from "../components/search-results.js";
import { openSuggestionsDialog } from "../components/suggestions-dialog.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

export async function renderPersonPage(context) {
  const page = new PersonPage(context);
  await page.load();
  return page.element;
}

class PersonPage {
  #context;
  #path;
  #canWrite;
  #person;
  #results;
  #heading = createElement("h1");
  #photoCount = createElement("p.hint");
  #suggestionStatus = createElement("p");
  #suggestionNotice;
  #outlierSection = createElement("div.stack");
  #exampleLists = createElement("div.stack");

  constructor(context) {
    this.#context = context;
    this.#path = `/classifiers/${context.resourceId}`;
    this.#canWrite = context.hasScope("write");
    this.#results = new SearchResults(context, {
      fetchResults: (options) =>
        context.api.post("/search/by-model", { classifier_id: context.resourceId, ...options }),
      getExamples: () => this.#person.examples,
      onFacesDeleted: () => this.#loadPerson(),
      ...(this.#canWrite && {
        addExample: (result, isPositive) => this.#addFaceExample(result.face_id, isPositive),
        removeExample: (example) => this.#removeExample(example.id),
      }),
    });
    this.element = createElement(
      "div.sidebar-layout",
      this.#renderSidebar(),
      this.#results.element,
    );
  }

  async load() {
    await this.#loadPerson();
    this.#results.runSearch();
  }

  async #loadPerson() {
    this.#setPerson(await this.#context.api.get(this.#path));
  }

  async #postExamples(formData) {
    this.#setPerson(await this.#context.api.post(`${this.#path}/examples`, formData));
  }

  #addFaceExample(faceId, isPositive) {
    const fieldName = isPositive ? "face_ids" : "negative_face_ids";
    return this.#postExamples(createFormData({ [fieldName]: faceId }));
  }

  async #removeExample(exampleId) {
    await this.#context.api.delete(`${this.#path}/examples/${exampleId}`);
    await this.#loadPerson();
  }

  #setPerson(person) {
    this.#person = person;
    this.#heading.textContent = person.name;
    this.#photoCount.textContent = formatCount(person.photo_count, "confirmed photo");
    this.#suggestionStatus.textContent = formatCount(person.suggestion_count, "suggested face");
    this.#suggestionNotice.hidden = !person.suggestion_count;
    setChildren(this.#outlierSection, person.outliers.length > 0 && this.#renderOutliers());
    const onRemove = (example) =>
      this.#results.enqueueUpdate(() => this.#removeExample(example.id));
    setChildren(
      this.#exampleLists,
      renderExampleLists(person.examples, this.#canWrite && onRemove),
    );
  }

  #renderSidebar() {
    const context = this.#context;
    const postAndSearch = async (formData) => {
      await this.#postExamples(formData);
      this.#results.runSearch();
    };
    const reviewSuggestions = () => openSuggestionsDialog(context, this.#person, postAndSearch);
    const addPhotos = () => openExampleDialog({ title: "Add examples", onSubmit: postAndSearch });
    const erasePerson = () => openErasureDialog(context, this.#person);
    this.#suggestionNotice = createElement(
      "div.notice.row-between",
      this.#suggestionStatus,
      this.#canWrite && renderButton("Review", reviewSuggestions, "primary"),
    );
    const actions = this.#canWrite && [
      createElement(
        "div.row",
        renderButton("Add photos", addPhotos),
        renderButton("Rename", () => this.#openRenameDialog()),
        renderButton("Merge", () => openMergeDialog(context, this.#person)),
      ),
      createElement(
        "div.row",
        renderButton("Delete", () => this.#confirmDeletion(), "danger.ghost"),
        context.hasScope("admin") &&
          renderButton("Erase from collection", erasePerson, "danger.ghost"),
      ),
    ];
    // In the one-column layout this starts collapsed, so that results are on the first screen.
    const details = createElement(
      "details.person-details",
      { open: matchMedia("(width >= 48rem)").matches },
      createElement("summary", this.#canWrite ? "Actions and examples" : "Examples"),
      createElement("div.stack", actions, this.#exampleLists),
    );
    const title = createElement("div", this.#heading, this.#photoCount);
    return createElement(
      "aside.stack",
      title,
      this.#suggestionNotice,
      this.#outlierSection,
      details,
    );
  }

  #renderOutliers() {
    const { examples, outliers } = this.#person;
    const renderItem = ({ example_id: exampleId, face_id: faceId, filename }) => {
      // An uploaded example is not a face of the collection, so it cannot be rejected.
      const resolveOutlier = () =>
        this.#results.enqueueUpdate(() =>
          faceId ? this.#addFaceExample(faceId, false) : this.#removeExample(exampleId),
        );
      return createElement(
        "li.outlier",
        renderThumbnail(examples.find(({ id }) => id === exampleId)?.thumbnail_url, "lazy"),
        createElement("p.hint", filename ?? "No file name"),
        this.#canWrite && renderButton(faceId ? "Reject" : "Remove", resolveOutlier),
      );
    };
    const label = "Possibly someone else";
    const list = createElement("ul.stack", { "aria-label": label }, outliers.map(renderItem));
    return createElement("section.notice", createElement("h3", label), list);
  }

  #openRenameDialog() {
    const { api } = this.#context;
    openFormDialog({
      title: "Rename",
      submitLabel: "Save",
      content: renderWithHint(
        renderNameInput(this.#context, { value: this.#person.name }),
        "If another person has this name, you can merge the two.",
      ),
      onSubmit: async ({ name }) => {
        try {
          this.#setPerson(await api.patch(this.#path, { name }));
          this.#results.runSearch(); // The results show the labels, which have changed.
        } catch (error) {
          if (error.problem?.code !== "classifier_exists") throw error;
          const target = await api.get(`/classifiers/${error.problem.classifier_id}`);
          openMergeConfirmation(this.#context, this.#person, target);
        }
      },
    });
  }

  #confirmDeletion() {
    openDeleteDialog(
      `Delete ${this.#person.name}?`,
      "This deletes the person and removes their name from all faces. The photos are kept.",
      () => this.#context.api.delete(this.#path).then(() => this.#context.navigateTo("people")),
    );
  }
}
