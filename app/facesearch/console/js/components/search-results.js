// Grid of search results, with filters, confirm and reject feedback, and CSV and zip export.

import { ApiError } from "../api.js";
import { downloadResultsCsv } from "../csv.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { Paginator } from "../paginator.js";
import { downloadZip } from "../zip-download.js";
import { renderButton, renderIconButton } from "./controls.js";
import { FilterForm } from "./filter-form.js";
import { renderGridCell, renderThumbnail } from "./images.js";
import { openPhotoViewer, parseFeedbackKey } from "./photo-viewer.js";
import { renderError, renderPlaceholder } from "./placeholders.js";
import { showErrorToast, showToast } from "./toasts.js";
import { VirtualGrid } from "./virtual-grid.js";

const MAX_ZIP_PHOTOS = 10_000;

/**
 * `query` represents the person to search for:
 * - `fetchResults(options)` requests one page of results.
 * - `getExamples()` returns the current positive and negative examples.
 * - `onFacesDeleted(faceIds)` is called after an edit in the photo viewer.
 * - `addExample(result, isPositive)` and `removeExample(example)` are absent if it is read-only.
 * - `onFiltersChange(values)` is optional, and receives values for `setFilterValues`.
 */
export class SearchResults {
  #context;
  #query;
  #grid;
  #filterForm = new FilterForm(() => {
    this.#query.onFiltersChange?.(this.#filterForm.values);
    this.runSearch();
  });
  #heading = createElement("h2", { "aria-live": "polite" });
  #notices = createElement("div.stack");
  #rerankButton = renderButton(
    "Update results",
    () => this.enqueueUpdate(() => {}),
    "primary.rerank",
  );
  #lastUpdate = Promise.resolve();

  constructor(context, query) {
    this.#context = context;
    this.#query = query;
    this.#grid = new VirtualGrid({
      label: "Results",
      signal: context.signal,
      getItemId: (result) => result.face_id,
      renderCell: (result, index) => this.#renderCell(result, index),
      renderEmptyState: () => this.#renderEmptyState(),
      renderLoadError,
      onItemsChange: () => this.#updateHeader(),
    });
    this.#grid.element.addEventListener("keydown", (event) => this.#handleFeedbackKey(event));
    const shortcuts = query.addExample && renderShortcuts();
    const header = createElement(
      "div.results-header",
      this.#heading,
      shortcuts,
      createElement(
        "div.row",
        renderButton("Export CSV", () => this.#exportCsv()),
        context.collection.pack && renderButton("Download zip", () => this.#downloadPhotos()),
      ),
    );
    this.element = createElement(
      "section.results",
      header,
      createElement("div.rerank-anchor", this.#rerankButton),
      this.#filterForm.element,
      this.#notices,
      this.#grid.element,
    );
    this.#rerankButton.hidden = true;
  }

  setFilterValues(values) {
    this.#filterForm.setValues(values);
  }

  runSearch() {
    const { validationMessage } = this.#filterForm;
    this.#rerankButton.hidden = true;
    if (!validationMessage) return this.#grid.setPaginator(this.#createPaginator());
    this.#grid.showPlaceholder(renderPlaceholder("Check the filters", validationMessage));
  }

  /** Runs `updateExamples` after all earlier updates. Results reload once the queue is empty. */
  async enqueueUpdate(updateExamples) {
    const update = this.#appendUpdate(updateExamples);
    await update;
    if (this.#lastUpdate !== update) return;
    this.#rerankButton.hidden = true;
    await this.#grid.reloadItems();
  }

  // Like `enqueueUpdate`, but keeps the order, so that no cell moves under the pointer.
  async #enqueueUpdateInPlace(updateExamples) {
    await this.#appendUpdate(updateExamples);
    this.#grid.forEachCell((cell, result) => this.#updateFeedbackState(cell, result));
    this.#rerankButton.hidden = false;
  }

  #appendUpdate(updateExamples) {
    this.#lastUpdate = this.#lastUpdate.then(updateExamples).catch(showErrorToast);
    return this.#lastUpdate;
  }

  #createPaginator() {
    const { searchOptions } = this.#filterForm;
    return new Paginator("results", (cursor, k) =>
      this.#query.fetchResults({ ...searchOptions, cursor, k }),
    );
  }

  #findExample(result) {
    return this.#query.getExamples().find((example) => example.face_id === result.face_id);
  }

  #renderCell(result, index) {
    const cell = renderGridCell({
      image: renderThumbnail(result.thumbnail_url),
      title: result.label ?? `No. ${formatNumber(index + 1)}`,
      subtitle: result.filename ?? result.external_id ?? `Face ${result.face_id}`,
      annotation: result.score.toFixed(2),
      onClick: () => this.#openViewer(index),
      overlays: [
        !result.match && createElement("span.non-match-badge", "Not a match"),
        this.#query.addExample && this.#renderFeedbackButtons(result),
      ],
    });
    cell.classList.toggle("non-match", !result.match);
    this.#updateFeedbackState(cell, result);
    return cell;
  }

  #renderFeedbackButtons(result) {
    const buttons = [
      renderIconButton("check", "Confirm", () => this.#toggleExample(result, true)),
      renderIconButton("cross", "Reject", () => this.#toggleExample(result, false)),
    ];
    for (const button of buttons) button.tabIndex = -1; // Keyboard users have the Y and N shortcuts.
    return createElement("span.feedback-buttons", buttons);
  }

  #updateFeedbackState(cell, result) {
    const isPositive = this.#findExample(result)?.positive;
    cell.classList.toggle("confirmed", isPositive === true);
    cell.classList.toggle("rejected", isPositive === false);
    for (const button of cell.querySelectorAll(".feedback-buttons button")) {
      button.ariaPressed = isPositive === button.matches(".check");
    }
  }

  #toggleExample(result, isPositive) {
    return this.#enqueueUpdateInPlace(() => {
      const example = this.#findExample(result);
      if (example?.positive === isPositive) return this.#query.removeExample(example);
      return this.#query.addExample(result, isPositive);
    });
  }

  #handleFeedbackKey(event) {
    const isPositive = parseFeedbackKey(event);
    const { activeIndex, paginator } = this.#grid;
    const result = paginator?.items[activeIndex];
    if (isPositive === undefined || !result || !this.#query.addExample) return;
    this.enqueueUpdate(() => this.#query.addExample(result, isPositive));
    this.#grid.focusCell(this.#findNextUnreviewedIndex(activeIndex));
  }

  // Wraps around, because re-ranking can move unreviewed results above `activeIndex`.
  #findNextUnreviewedIndex(activeIndex) {
    const { items } = this.#grid.paginator;
    const isUnreviewed = (result, index) => index !== activeIndex && !this.#findExample(result);
    let nextIndex = items.findIndex(
      (result, index) => index > activeIndex && isUnreviewed(result, index),
    );
    if (nextIndex < 0) nextIndex = items.findIndex(isUnreviewed);
    return nextIndex < 0 ? activeIndex : nextIndex;
  }

  #openViewer(index) {
    openPhotoViewer(this.#context, this.#grid, index, {
      getTarget: (result) => ({ imageId: result.image_id, faceId: result.face_id, result }),
      onChange: (faceIds) => this.enqueueUpdate(() => this.#query.onFacesDeleted(faceIds)),
      feedback: this.#query.addExample && {
        isPositive: (result) => this.#findExample(result)?.positive,
        toggleExample: (result, isPositive) => this.#toggleExample(result, isPositive),
      },
    });
  }

  #updateHeader() {
    const { paginator } = this.#grid;
    const notices = paginator?.firstPage.notices ?? [];
    setChildren(
      this.#notices,
      notices.map((notice) => createElement("p.notice", notice)),
    );
    this.#heading.textContent = paginator?.items.length ? formatHeading(paginator) : "Results";
  }

  #renderEmptyState() {
    const { filterCount, searchOptions } = this.#filterForm;
    const qualifier = filterCount ? "that pass the filters" : "in this collection";
    if (!searchOptions.matches_only)
      return renderPlaceholder("No faces", `There are none ${qualifier}.`);
    return renderPlaceholder(
      "No matches",
      `This person is not among the faces ${qualifier}, as far as these examples can tell.`,
      renderButton("Show the nearest non-matches", () => this.#filterForm.toggleNonMatches()),
    );
  }

  async #exportCsv() {
    const results = await this.#fetchExportResults();
    downloadResultsCsv(results, `${this.#context.collection.name}-results.csv`);
    showToast(`Exported ${formatCount(results.length, "row")}.`);
  }

  async #downloadPhotos() {
    const matches = (await this.#fetchExportResults()).filter((result) => result.match);
    const urlsByImageId = new Map(matches.map((result) => [result.image_id, result.image_url]));
    const urls = [...urlsByImageId.values()].filter(Boolean);
    if (!urls.length) throw new Error("No match has a stored photo to download.");
    if (urls.length > MAX_ZIP_PHOTOS) {
      const limitText = `A zip holds ${formatNumber(MAX_ZIP_PHOTOS)} photos at most`;
      throw new Error(`${limitText}, and ${formatNumber(urls.length)} match. Add a filter.`);
    }
    downloadZip(urls, (problem) => showErrorToast(new ApiError(problem)));
    const missingCount = urlsByImageId.size - urls.length;
    const suffix = missingCount ? ` ${formatNumber(missingCount)} more have no stored file.` : "";
    showToast(`Downloading ${formatCount(urls.length, "photo")}.${suffix}`);
  }

  // Returns all matches, but only as many non-matches as the grid has, since they span the whole
  // collection. Repeats the search because the grid may predate a filter, feedback or URL expiry.
  async #fetchExportResults() {
    const { validationMessage } = this.#filterForm;
    if (validationMessage) throw new Error(validationMessage);
    await this.#lastUpdate;
    const paginator = this.#createPaginator();
    await paginator.loadUntil(this.#grid.paginator?.items.length || 1);
    while (!hasLoadedAllMatches(paginator)) await paginator.loadNextPage();
    if (!paginator.items.length) throw new Error("There are no results to export.");
    return paginator.items;
  }
}

function renderLoadError(error, onRetry) {
  if (error.problem?.code !== "low_quality_face") return renderError(error, onRetry);
  return renderPlaceholder("A clearer photo is needed", error.message);
}

function formatHeading(paginator) {
  const matchCount = paginator.items.filter((result) => result.match).length;
  if (!matchCount) return "The nearest non-matches";
  const countText = formatCount(matchCount, "match", "matches");
  if (!hasLoadedAllMatches(paginator)) {
    const { total } = paginator.firstPage;
    return total ? formatCount(total, "match", "matches") : `The first ${countText}`;
  }
  return matchCount < paginator.items.length ? `${countText}, then others` : countText;
}

// The API returns all matches before the first non-match.
function hasLoadedAllMatches(paginator) {
  return paginator.isComplete || !paginator.items.at(-1).match;
}

function renderShortcuts() {
  const shortcuts = Object.entries({ Y: "confirm", N: "reject", Enter: "open" });
  const children = shortcuts.map(([key, action]) => [createElement("kbd", key), action]);
  return createElement("p.shortcuts", children);
}
