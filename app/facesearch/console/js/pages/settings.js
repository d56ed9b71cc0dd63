// Settings page: guest links, storage, keys, erasures, index and pool jobs, and deletion.

import {
  renderButton,
  renderDescriptionList,
  renderForm,
  renderInputField,
  renderSelectField,
  renderSubmitButton,
} from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { renderErasureList } from "../components/erasure-list.js";
import { renderKeySettings } from "../components/key-settings.js";
import { renderPageHeader } from "../components/page-header.js";
import { renderStorageSettings } from "../components/storage-settings.js";
import { showToast } from "../components/toasts.js";
import { createElement } from "../dom.js";
import { formatCount, formatDateTime } from "../format.js";

const HINT_BY_INDEX_KIND = {
  auto: "Recommended. Uses scan, and switches to coarse-to-fine for a very large collection.",
  scan: "Compares every face, so it misses none. Search time grows with the collection.",
  "coarse-to-fine": "Faster for a very large collection. It can miss about 1 match in 100.",
  pca: "Compares shortened face features. It can miss matches.",
  milvus: "Keeps the index in a Milvus server, which must be configured first.",
};

export function renderSettingsPage(context) {
  const isAdmin = context.hasScope("admin");
  const description = isAdmin
    ? `For the collection ${context.collection.name}.`
    : "Changing these settings needs an admin key.";
  const cards = isAdmin
    ? renderAdminCards(context)
    : renderCard("Storage and retention", renderStorageSummary(context.collection));
  const details = renderCard("Technical details", renderTechnicalDetails(context.collection));
  return [
    renderPageHeader("Settings", description),
    createElement(
      "div.stack.narrow",
      cards,
      details,
      isAdmin && renderCard("Delete the collection", renderDeleteControls(context)),
    ),
  ];
}

function renderAdminCards(context) {
  const { guestLinks, apiKeys } = renderKeySettings(context);
  const erasureHint = "Erased files are rejected if uploaded again. Erase a person on their page.";
  return [
    renderCard("Guest links", guestLinks),
    renderCard("Storage and retention", renderStorageSettings(context)),
    renderCard("API keys", apiKeys),
    renderCard("Erasures", [createElement("p", erasureHint), renderErasureList(context)]),
    renderCard("Speed and accuracy", renderTuningControls(context)),
  ];
}

function renderCard(title, content) {
  return createElement("section.card.stack", createElement("h2", title), content);
}

function renderStorageSummary(collection) {
  const { retention_days: days, expires_at: expiresAt } = collection;
  return renderDescriptionList([
    ["Original files", collection.keep_originals ? "Kept" : "Not kept"],
    ["Previews", collection.keep_previews ? "Kept" : "Not kept"],
    ["Retention", days ? formatCount(days, "day") : "Unlimited"],
    ["Collection expiry", expiresAt ? formatDateTime(expiresAt) : "None"],
  ]);
}

function renderTechnicalDetails(collection) {
  return renderDescriptionList([
    ["Created", formatDateTime(collection.created_at)],
    ["Model pack", collection.pack],
    ["Recipe", collection.recipe],
    ["Dimension", collection.dimension],
    ["Pool", collection.pool_id],
    ["Index", collection.index.kind],
  ]);
}

function renderTuningControls(context) {
  const showJobs = () => context.navigateTo("jobs");
  const buildIndex = ({ kind }) => context.api.put("/index", { kind }).then(showJobs);
  const learnPool = () => context.api.post("/pools").then(showJobs);
  const { kind } = context.collection.index;
  const kindField = renderSelectField("Index", "kind", Object.keys(HINT_BY_INDEX_KIND), kind);
  const kindHint = createElement("p.hint", HINT_BY_INDEX_KIND[kind]);
  kindField.addEventListener("change", (event) => {
    kindHint.textContent = HINT_BY_INDEX_KIND[event.target.value];
  });
  const buildButton = renderSubmitButton("Build the index", "secondary");
  const indexControls = createElement("div.input-group", kindField, buildButton);
  const poolHint = "Tunes search to the labelled faces. The result is used only if it is no worse.";
  return [
    renderForm(buildIndex, createElement("div.hinted-control", indexControls, kindHint)),
    createElement(
      "div.row-between",
      createElement("p", poolHint),
      renderButton("Learn a pool", learnPool),
    ),
  ];
}

function renderDeleteControls(context) {
  const { name } = context.collection;
  const confirmDeletion = async () => {
    await context.reloadCollection();
    const { image_count: photoCount, face_count: faceCount } = context.collection;
    const countsText = `${formatCount(photoCount, "photo")}, ${formatCount(faceCount, "face")}`;
    openFormDialog({
      title: `Delete ${name}?`,
      submitLabel: "Delete",
      isDestructive: true,
      content: [
        createElement("p", `This permanently deletes ${countsText} and all people.`),
        renderInputField("Type its name to confirm", { name: "typedName", required: true }),
      ],
      async onSubmit({ typedName }) {
        if (typedName !== name) throw new Error(`That is not the name. Type ${name} to delete it.`);
        await context.api.delete("");
        showToast(`${name} is deleted.`);
        location.hash = "";
      },
    });
  };
  return createElement(
    "div.row-between",
    createElement("p", "Permanently deletes its photos and people. Its guest links stop working."),
    renderButton("Delete the collection", confirmDeletion, "danger"),
  );
}
