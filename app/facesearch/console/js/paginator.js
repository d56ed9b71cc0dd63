// Loads a cursor-paginated API list on demand.

const MIN_PAGE_SIZE = 100;
const MAX_PAGE_SIZE = 1000;

export class Paginator {
  items = [];
  isComplete = false;
  firstPage = null; // The first response body, for fields such as `total`.
  #cursor = null;
  #pendingRequest = null;
  #fetchPage;
  #itemsField;

  /** `fetchPage(cursor, pageSize)` resolves to a response body with an array in `itemsField`. */
  constructor(itemsField, fetchPage) {
    this.#itemsField = itemsField;
    this.#fetchPage = fetchPage;
  }

  /** Returns a paginator for `GET /{resource}`, where `resource` is, for example, "images". */
  static fromResource(api, resource, query = {}) {
    return new Paginator(resource, (cursor, limit) =>
      api.get(`/${resource}`, { ...query, limit, ...(cursor && { cursor }) }),
    );
  }

  /** Returns a paginator for the same query with no items loaded. */
  cloneEmpty() {
    return new Paginator(this.#itemsField, this.#fetchPage);
  }

  /** Loads pages until there are `itemCount` items or the list ends. Returns all loaded items. */
  async loadUntil(itemCount) {
    while (!this.isComplete && this.items.length < itemCount) {
      this.#pendingRequest ??= this.#loadPage(itemCount).finally(
        () => (this.#pendingRequest = null),
      );
      await this.#pendingRequest;
    }
    return this.items;
  }

  loadNextPage() {
    return this.loadUntil(this.items.length + 1);
  }

  // The page size doubles, so the first page is fast and a long scroll needs few requests.
  async #loadPage(itemCount) {
    const pageSize = Math.max(MIN_PAGE_SIZE, this.items.length, itemCount - this.items.length);
    const page = await this.#fetchPage(this.#cursor, Math.min(pageSize, MAX_PAGE_SIZE));
    this.firstPage ??= page;
    this.items.push(...page[this.#itemsField]);
    this.#cursor = page.next_cursor;
    this.isComplete = !page.next_cursor;
  }
}
