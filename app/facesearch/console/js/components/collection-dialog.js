// Dialog for creating a collection.

import { rootApi } from "../api.js";
import { createElement } from "../dom.js";
import { buildRouteUrl } from "../page-context.js";
import { renderInputField } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { renderStorageCheckboxes } from "./storage-settings.js";

const NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}";
const NAME_HINT = "Up to 64 letters, digits, dots, dashes and underscores, with no spaces.";

export function openNewCollectionDialog() {
  openFormDialog({
    title: "New collection",
    submitLabel: "Create",
    content: [
      renderInputField("Name", {
        name: "name",
        required: true,
        pattern: NAME_PATTERN,
        title: NAME_HINT,
      }),
      createElement("p.hint", NAME_HINT),
      renderStorageCheckboxes({ keep_originals: true, keep_previews: false }),
    ],
    async onSubmit({ name, keepOriginals, keepPreviews }) {
      await rootApi.post("/collections", {
        name,
        keep_originals: Boolean(keepOriginals),
        keep_previews: Boolean(keepPreviews),
      });
      location.hash = buildRouteUrl(name, "photos");
    },
  });
}
