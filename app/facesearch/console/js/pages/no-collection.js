// Fallback page for when the API key has no collections or the route names an unknown one.

import { openNewCollectionDialog } from "../components/collection-dialog.js";
import { renderButton } from "../components/controls.js";
import { renderPlaceholder } from "../components/placeholders.js";
import { createElement } from "../dom.js";
import { buildRouteUrl } from "../page-context.js";

export function renderNoCollectionPage(context) {
  if (context.collections.length) {
    const { name } = context.collections[0];
    const link = createElement("a.button.primary", { href: buildRouteUrl(name) }, `Open ${name}`);
    const message = "It was deleted, or this key has no access to it.";
    return renderPlaceholder("No such collection", message, link);
  }
  if (!context.hasScope("admin")) {
    const message = "This key reaches none. An admin key can create one.";
    return renderPlaceholder("No collections", message);
  }
  return renderPlaceholder(
    "Start with a collection",
    "A collection holds photos that are searched together, such as an archive or one event.",
    renderButton("New collection", openNewCollectionDialog, "primary"),
  );
}
