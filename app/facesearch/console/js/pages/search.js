// Search page: searches by local photos, or by the stored face whose id is in the route.
// The examples exist only in the browser until the user saves them as a person.

import { createFormData } from "../api.js";
import { renderButton } from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { renderExampleLists } from "../components/example-photos.js";
import { listenForFiles, renderFilePicker } from "../components/file-input.js";
import { renderNameInput } from "../components/name-input.js";
import { renderPlaceholder, renderSpinner } from "../components/placeholders.js";
import { SearchResults } from "../components/search-results.js";
import { showToast } from "../components/toasts.js";
import { createElement, setChildren } from "../dom.js";
import { enrollPerson } from "../enrollment.js";
import { formatCount } from "../format.js";
import { activateSearchSession, findSearchSession, SearchSession } from "../search-session.js";

export async function renderSearchPage(context) {
  let session = findSearchSession(context);
  if (!session) {
    session = new SearchSession();
    const face = context.resourceId && (await context.api.get(`/faces/${context.resourceId}`));
    if (face) session.addFaceExample(face.id, face.thumbnail_url, true);
  }
  return context.signal.aborted ? null : new SearchPage(context, session).element;
}

class SearchPage {
  element = createElement("div");
  #context;
  #session;
  #exampleStrip = createElement("div.stack.example-strip");
  #exampleLists = createElement("div.stack");
  #mismatchWarning = createElement("div.stack");
  #resultsPanel = createElement("div");
  #saveButton = renderButton("Save as a person", () => this.#openSaveDialog(), "primary");
  #results;
  #layout;

  constructor(context, session) {
    this.#context = context;
    this.#results = new SearchResults(context, {
      fetchResults: (options) => this.#fetchResults(options),
      getExamples: () => this.#session.faceExamples,
      addExample: (result, isPositive) => {
        this.#session.addFaceExample(result.face_id, result.thumbnail_url, isPositive);
        this.#handleExamplesChange();
      },
      removeExample: (example) => this.#removeFaceExamples([example.face_id]),
      onFacesDeleted: (faceIds) => this.#removeFaceExamples(faceIds),
      onFiltersChange: (values) => (this.#session.filterValues = values),
    });
    const addFiles = (files) => this.#session.photos.addFiles(files);
    const sidebar = createElement(
      "aside.stack.search-sidebar",
      createElement(
        "div.row-between",
        createElement("h1", "Looking for"),
        renderButton("Start over", () => this.#restartSearch(), "ghost"),
      ),
      this.#exampleStrip,
      this.#mismatchWarning,
      createElement(
        "div.row",
        renderFilePicker("Add a photo", addFiles),
        context.hasScope("write") && this.#saveButton,
      ),
    );
    this.#layout = createElement("div.sidebar-layout", sidebar, this.#resultsPanel);
    listenForFiles(document.body, addFiles, context.signal);
    this.#setSession(session, location.hash);
  }

  #setSession(session, url) {
    this.#session = session;
    activateSearchSession(this.#context, session, url);
    session.photos.onChange = () => {
      if (this.#session === session && !this.#context.signal.aborted) this.#updatePage();
    };
    this.#results.setFilterValues(session.filterValues);
    setChildren(this.#exampleStrip, session.photos.element, this.#exampleLists);
    this.#updatePage();
  }

  #restartSearch(session = new SearchSession()) {
    this.#setSession(session, this.#context.buildUrl("search"));
  }

  async #fetchResults(options) {
    const { photos } = this.#session;
    const { selectedFaces } = photos;
    const page = await this.#sendExamples((fields) =>
      this.#context.api.post("/search", createFormData({ ...fields, ...options })),
    );
    photos.showQueryFaces(selectedFaces, page.query_faces);
    return page;
  }

  // Calls `sendRequest(fields)`, and again without the example faces that have been deleted.
  async #sendExamples(sendRequest) {
    const isFaceNotFound = (error) => error.problem?.code === "face_not_found";
    try {
      return await sendRequest(this.#session.formFields);
    } catch (error) {
      if (!isFaceNotFound(error)) throw error;
      const deletedIds = [];
      for (const { face_id: faceId } of this.#session.faceExamples) {
        const isDeleted = await this.#context.api
          .get(`/faces/${faceId}`)
          .then(() => false, isFaceNotFound);
        if (isDeleted) deletedIds.push(faceId);
      }
      this.#removeFaceExamples(deletedIds);
      if (deletedIds.length)
        showToast(`Removed ${formatCount(deletedIds.length, "deleted face")} from the examples.`);
      return sendRequest(this.#session.formFields);
    }
  }

  #removeFaceExamples(faceIds) {
    this.#session.removeFaceExamples(faceIds);
    this.#handleExamplesChange();
  }

  #handleExamplesChange() {
    if (this.#session.hasPositiveExample) this.#updateExampleLists();
    else this.#updatePage();
  }

  #updateExampleLists() {
    const onRemove = (example) =>
      this.#results.enqueueUpdate(() => this.#removeFaceExamples([example.face_id]));
    setChildren(this.#exampleLists, renderExampleLists(this.#session.faceExamples, onRemove));
  }

  #updatePage() {
    const { photos, faceExamples } = this.#session;
    if (!photos.photoCount && !faceExamples.length) {
      // Filters must not apply unnoticed to the next search.
      this.#results.setFilterValues((this.#session.filterValues = {}));
      return setChildren(this.element, this.#renderEmptyState());
    }
    if (!this.element.contains(this.#layout)) setChildren(this.element, this.#layout);
    this.#updateExampleLists();
    const placeholder = this.#renderPlaceholderIfNotReady();
    this.#saveButton.hidden = Boolean(placeholder);
    setChildren(this.#resultsPanel, placeholder ?? this.#results.element);
    setChildren(this.#mismatchWarning);
    if (placeholder) return;
    this.#results.runSearch();
    this.#warnIfPhotosMismatch();
  }

  // A dropped photo joins the search, although the user may have meant to start a new one.
  async #warnIfPhotosMismatch() {
    const { photos } = this.#session;
    const photo = await photos.findMismatchedPhoto();
    if (!photo || photos !== this.#session.photos) return;
    const searchForPhoto = () => {
      const session = new SearchSession();
      session.photos.copyPhoto(photo);
      this.#restartSearch(session);
    };
    setChildren(
      this.#mismatchWarning,
      createElement("p.notice", `${photo.file.name} seems to show someone else.`),
      renderButton("Search for that person instead", searchForPhoto),
    );
  }

  // Returns null if the examples are sufficient for a search.
  #renderPlaceholderIfNotReady() {
    const { photos, hasPositiveExample } = this.#session;
    if (photos.isDetecting) return renderSpinner("Reading the photo");
    if (photos.needsFaceSelection) {
      const message = "The photo shows several people. Pick one of the outlined faces.";
      return renderPlaceholder("Who do you mean?", message);
    }
    if (hasPositiveExample) return null;
    return renderPlaceholder("No face to look for", "Drop, paste or add another photo.");
  }

  #renderEmptyState() {
    if (!this.#context.collection.face_count) {
      const href = this.#context.buildUrl("photos");
      return renderPlaceholder(
        "Nothing to search yet",
        "This collection has no faces. Add photos first.",
        createElement("a.button.primary", { href }, "Go to Photos"),
      );
    }
    const onFiles = (files) => this.#session.photos.addFiles(files);
    return createElement(
      "div.search-prompt.corner-marks",
      createElement("h1", "Who are you looking for?"),
      createElement("p", "Drop or paste a photo of them anywhere on this page."),
      renderFilePicker("Choose a photo", onFiles, { variant: "primary" }),
      createElement("p.hint", "Several photos of the same person find more. They are not stored."),
    );
  }

  #openSaveDialog() {
    const hint =
      "The faces that you chose, confirmed and rejected are kept with the name. " +
      "If a person already has this name, they are added to that person.";
    openFormDialog({
      title: "Save as a person",
      submitLabel: "Save",
      content: [renderNameInput(this.#context), createElement("p.hint", hint)],
      onSubmit: async ({ name }) => {
        const person = await this.#sendExamples((fields) =>
          enrollPerson(this.#context, createFormData({ name, ...fields })),
        );
        // The search is complete, so the next dropped photo must not be added to it.
        activateSearchSession(this.#context, new SearchSession(), this.#context.buildUrl("search"));
        this.#context.navigateTo("people", person.id);
      },
    });
  }
}
