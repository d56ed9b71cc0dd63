// Infinite-scrolling grid with keyboard navigation. Only rows near the viewport are in the DOM.

import { createElement, setChildren } from "../dom.js";
import { renderError, renderSpinner } from "./placeholders.js";

const OVERSCAN_ROWS = 3; // Rows rendered above and below the viewport.
const PREFETCH_ROWS = 8; // The next page loads when fewer rows remain after the rendered ones.
const MIN_URL_RENEWAL_INTERVAL_MS = 60_000;
const REORDER_ANIMATION = { duration: 350, easing: "ease-out" };

export class VirtualGrid {
  paginator = null; // Source of the displayed items; null during the first load or after an error.
  #requestedPaginator = null; // Source of the latest load. Earlier loads' responses are discarded.
  #cellsByIndex = new Map();
  #activeIndex = 0;
  #columnCount = 1;
  #rowHeight = 1;
  #isLoadingMore = false;
  #loadTime = 0;
  #list;
  #footer = createElement("div");
  #callbacks;

  /**
   * `renderCell(item, index)` returns an `<li>` whose first child is focusable. `onItemsChange` is
   * called when items are replaced or appended. Listeners are removed when `signal` aborts.
   */
  constructor({
    label,
    signal,
    renderCell,
    renderEmptyState,
    renderLoadError = renderError,
    getItemId = (item) => item.id,
    onItemsChange = () => {},
  }) {
    this.#callbacks = { renderCell, renderEmptyState, renderLoadError, getItemId, onItemsChange };
    this.#list = createElement("ul.virtual-grid", {
      "aria-label": label,
      onkeydown: (event) => this.#handleNavigationKey(event),
      onfocusin: ({ target }) =>
        this.#setActiveIndex(Number(target.closest("li").ariaPosInSet) - 1),
    });
    this.#list.addEventListener("error", (event) => this.#renewExampleUrls(event.target), true);
    this.element = createElement("div", this.#list, this.#footer);
    // The footer has the grid's width but, unlike the list, is not resized by #updateLayout.
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#updateLayout()));
    observer.observe(this.#footer);
    signal.addEventListener("abort", () => observer.disconnect());
    addEventListener("scroll", () => this.#updateLayout(), { signal, passive: true });
    addEventListener("resize", () => this.#updateLayout(), { signal });
  }

  get activeIndex() {
    return this.#activeIndex;
  }

  /** Clears the grid and displays the items of `paginator` from the start. */
  setPaginator(paginator) {
    this.#activeIndex = 0;
    this.#replaceItems(null, renderSpinner("Loading"));
    return this.#loadItems(paginator, 1);
  }

  /** Clears the grid, discards any pending load and displays `placeholder`. */
  showPlaceholder(placeholder) {
    this.#requestedPaginator = null;
    this.#replaceItems(null, placeholder);
  }

  /** Calls `callback(cell, item)` for each rendered cell. */
  forEachCell(callback) {
    for (const [index, cell] of this.#cellsByIndex) callback(cell, this.paginator.items[index]);
  }

  /** Repeats the current query, preserving the scroll position and the focus. */
  async reloadItems() {
    if (!this.#requestedPaginator) return;
    const lastRenderedIndex = Math.max(0, ...this.#cellsByIndex.keys());
    return this.#loadItems(this.#requestedPaginator.cloneEmpty(), lastRenderedIndex + 1);
  }

  /** Focuses the cell at `index`, clamped to the loaded items, and scrolls it into view. */
  focusCell(index) {
    if (!this.paginator?.items.length) return;
    this.#activeIndex = Math.max(0, Math.min(index, this.paginator.items.length - 1));
    if (!this.#cellsByIndex.has(this.#activeIndex)) {
      const rowOffset = Math.floor(this.#activeIndex / this.#columnCount) * this.#rowHeight;
      scrollBy(0, this.#list.getBoundingClientRect().top + rowOffset - innerHeight / 2);
      this.#updateLayout();
    }
    const cell = this.#cellsByIndex.get(this.#activeIndex);
    cell.firstChild.focus({ preventScroll: true });
    cell.scrollIntoView({ block: "nearest" });
  }

  // An example's crop has no route of its own, so only a reload renews its signed URL.
  #renewExampleUrls(image) {
    const mayBeExpired = Date.now() - this.#loadTime > MIN_URL_RENEWAL_INTERVAL_MS;
    if (mayBeExpired && image.src.includes("/pictures/examples/")) this.reloadItems();
  }

  async #loadItems(paginator, itemCount) {
    this.#loadTime = Date.now();
    this.#requestedPaginator = paginator;
    const error = await captureError(paginator.loadUntil(itemCount));
    if (this.#requestedPaginator !== paginator) return;
    const onRetry = () => this.setPaginator(paginator);
    if (error) this.#replaceItems(null, this.#callbacks.renderLoadError(error, onRetry));
    else
      this.#replaceItems(paginator, !paginator.items.length && this.#callbacks.renderEmptyState());
  }

  #replaceItems(paginator, footerContent) {
    const { getItemId, onItemsChange } = this.#callbacks;
    const hadFocus = this.#list.contains(document.activeElement);
    const activeId = this.paginator?.items.map(getItemId)[this.#activeIndex];
    const previousPositions = this.#measureCellPositions();
    this.paginator = paginator;
    this.#isLoadingMore = false;
    this.#cellsByIndex.clear();
    setChildren(this.#list);
    setChildren(this.#footer, footerContent);
    this.#updateLayout();
    onItemsChange();
    const newIndex = paginator?.items.findIndex((item) => getItemId(item) === activeId);
    if (hadFocus) this.focusCell(newIndex >= 0 ? newIndex : this.#activeIndex);
    this.#animateReorder(previousPositions);
  }

  #updateLayout() {
    if (!this.#list.isConnected) return;
    const style = getComputedStyle(this.#list);
    const columnWidths = style.gridTemplateColumns.split(" ");
    const captionHeight = parseFloat(style.getPropertyValue("--caption-height"));
    const columnCount = (this.#columnCount = columnWidths.length);
    const rowHeight = (this.#rowHeight = Math.round(parseFloat(columnWidths[0]) + captionHeight));
    const itemCount = this.paginator?.items.length ?? 0;
    const rowCount = Math.ceil(itemCount / columnCount);
    this.#list.style.gridAutoRows = `${rowHeight}px`;
    this.#list.style.height = `${rowCount * rowHeight}px`;
    const scrollOffset = -this.#list.getBoundingClientRect().top;
    const startRow = Math.max(0, Math.floor(scrollOffset / rowHeight) - OVERSCAN_ROWS);
    const endRow = Math.max(1, Math.ceil((scrollOffset + innerHeight) / rowHeight) + OVERSCAN_ROWS);
    this.#list.style.paddingTop = `${Math.min(startRow, rowCount) * rowHeight}px`;
    this.#renderRange(startRow * columnCount, Math.min(itemCount, endRow * columnCount));
    if (this.paginator && endRow + PREFETCH_ROWS > rowCount) this.#loadMoreItems();
  }

  // Cells already in [startIndex, endIndex) are reused, so they keep their images and the focus.
  #renderRange(startIndex, endIndex) {
    for (const [index, cell] of this.#cellsByIndex) {
      if (index >= startIndex && index < endIndex) continue;
      cell.remove();
      this.#cellsByIndex.delete(index);
    }
    for (let index = endIndex - 1; index >= startIndex; index--) {
      if (this.#cellsByIndex.has(index)) continue;
      const { items, isComplete } = this.paginator;
      const cell = this.#callbacks.renderCell(items[index], index);
      cell.ariaPosInSet = index + 1;
      cell.ariaSetSize = isComplete ? items.length : -1;
      this.#list.insertBefore(cell, this.#cellsByIndex.get(index + 1) ?? null);
      this.#cellsByIndex.set(index, cell);
    }
    this.#setActiveIndex(this.#activeIndex);
  }

  // Roving tabindex: the grid is a single tab stop.
  #setActiveIndex(index) {
    this.#activeIndex = index;
    const tabStop = this.#cellsByIndex.get(index) ?? this.#list.firstChild;
    for (const cell of this.#cellsByIndex.values()) {
      cell.firstChild.tabIndex = cell === tabStop ? 0 : -1;
    }
  }

  async #loadMoreItems() {
    const { paginator } = this;
    if (paginator.isComplete || this.#isLoadingMore) return;
    this.#isLoadingMore = true;
    setChildren(this.#footer, renderSpinner("Loading more"));
    const error = await captureError(paginator.loadNextPage());
    if (this.paginator !== paginator) return;
    // After an error this also retries, because #updateLayout requests the missing page.
    const finishLoading = () => {
      this.#isLoadingMore = false;
      setChildren(this.#footer);
      this.#updateLayout();
      this.#callbacks.onItemsChange();
    };
    if (error?.problem?.code === "stale_cursor") this.reloadItems();
    else if (error) setChildren(this.#footer, renderError(error, finishLoading));
    else finishLoading();
  }

  #handleNavigationKey(event) {
    const cellsPerScreen =
      this.#columnCount * Math.max(1, Math.floor(innerHeight / this.#rowHeight));
    const offset = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -this.#columnCount,
      ArrowDown: this.#columnCount,
      PageUp: -cellsPerScreen,
      PageDown: cellsPerScreen,
      Home: -Infinity,
      End: Infinity,
    }[event.key];
    if (!offset || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.focusCell(this.#activeIndex + offset);
  }

  // Returns a map from item id to the rendered cell and its position in pixels.
  #measureCellPositions() {
    const entries = [...this.#cellsByIndex].map(([index, cell]) => [
      this.#callbacks.getItemId(this.paginator.items[index]),
      { cell, x: cell.offsetLeft, y: cell.offsetTop },
    ]);
    return new Map(entries);
  }

  // FLIP animation: existing cells slide from their previous positions and new cells fade in.
  #animateReorder(previousPositions) {
    if (!previousPositions.size || matchMedia("(prefers-reduced-motion)").matches) return;
    for (const [itemId, { cell, x, y }] of this.#measureCellPositions()) {
      const previous = previousPositions.get(itemId);
      const firstKeyframe = previous
        ? { translate: `${previous.x - x}px ${previous.y - y}px` }
        : { opacity: 0 };
      cell.animate([firstKeyframe, { translate: "0 0", opacity: 1 }], REORDER_ANIMATION);
    }
  }
}

/** Resolves to the rejection reason of `promise`, or to null if it succeeds. */
function captureError(promise) {
  return promise.then(() => null).catch((error) => error);
}
