// The state that the router passes to a page.

import { createApiClient } from "./api.js";

const SCOPES = ["find", "search", "write", "admin"]; // Each scope includes the ones before it.

/** Returns the URL fragment of a route, such as "#/archive/people/7". */
export function buildRouteUrl(collectionName, ...segments) {
  return ["#", collectionName, ...segments].join("/");
}

/**
 * `collection` is the selected one of `collections`, and `api` is a client for its routes.
 * `resourceId` is the route's last segment or null. `signal` aborts when the user leaves the page.
 */
export class PageContext extends EventTarget {
  constructor({ apiKey, collections, collection, pageName, resourceId, signal }) {
    super();
    Object.assign(this, { apiKey, collections, collection, pageName, resourceId, signal });
    this.api = createApiClient(`/v1/collections/${collection?.name}`);
  }

  /** Identifies the collection. Its name alone does not, because a new one can reuse it. */
  get collectionKey() {
    return `${this.collection.name}/${this.collection.created_at}`;
  }

  hasScope(scope) {
    return SCOPES.indexOf(this.apiKey.scope) >= SCOPES.indexOf(scope);
  }

  buildUrl(...segments) {
    return buildRouteUrl(this.collection.name, ...segments);
  }

  navigateTo(...segments) {
    location.hash = this.buildUrl(...segments);
  }

  /** Fetches `collection` again and dispatches a `collectionchange` event. */
  async reloadCollection() {
    this.collection = await this.api.get("");
    this.dispatchEvent(new Event("collectionchange"));
  }
}
