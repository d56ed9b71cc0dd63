// Loads a list of ids in batches, for resources that the API returns only one at a time.

import { renderButton } from "./controls.js";
import { showErrorToast } from "./toasts.js";
import { formatNumber } from "../format.js";

const BATCH_SIZE = 48;

/**
 * Fetches the first batch of `ids` from `GET /{resource}/{id}` and returns a button that fetches
 * the next. `onItems` receives each batch, without the items that have been deleted.
 */
export function renderBatchLoader(context, resource, ids, onItems) {
  let remainingIds = ids;
  const fetchItem = (id) =>
    context.api.get(`/${resource}/${id}`).catch((error) => {
      if (error.problem?.status !== 404) throw error;
    });
  const loadBatch = async () => {
    button.hidden = true;
    try {
      const items = await Promise.all(remainingIds.slice(0, BATCH_SIZE).map(fetchItem));
      remainingIds = remainingIds.slice(BATCH_SIZE);
      onItems(items.filter(Boolean));
    } finally {
      button.textContent = `Show more (${formatNumber(remainingIds.length)} not shown)`;
      button.hidden = !remainingIds.length;
    }
  };
  const button = renderButton("Show more", loadBatch);
  loadBatch().catch(showErrorToast);
  return button;
}
