// The app header: logo, collection picker, account actions and navigation tabs.

import { createElement } from "../dom.js";
import { formatCount, formatIdentifier } from "../format.js";
import { buildRouteUrl } from "../page-context.js";
import { openNewCollectionDialog } from "./collection-dialog.js";
import { renderButton, renderIconButton, renderOptions } from "./controls.js";

export function renderLogo() {
  const icon = createElement("img", { src: "/console/icon.svg", alt: "" });
  return createElement("span.logo", icon, "facesearch");
}

export function renderAppHeader(context, pageNames, onSignOut) {
  const { apiKey, collection } = context;
  const account = createElement(
    "div.row.account",
    createElement("span.key-scope", { title: apiKey.name }, `${apiKey.scope} key`),
    createElement("a.button.ghost", { href: "/docs" }, "API"),
    renderButton("Sign out", () => onSignOut(), "ghost"),
  );
  const picker = collection && renderCollectionPicker(context);
  return createElement(
    "header.app-header",
    createElement("div.app-header-top", renderLogo(), picker, account),
    collection &&
      createElement("div.app-header-nav", renderTabs(context, pageNames), renderCounts(context)),
  );
}

function renderCollectionPicker(context) {
  const names = context.collections.map(({ name }) => name);
  const options = renderOptions(names, context.collection.name);
  const onchange = (event) => (location.hash = buildRouteUrl(event.target.value, context.pageName));
  return createElement(
    "div.collection-picker",
    createElement("select", { "aria-label": "Collection", onchange }, options),
    context.hasScope("admin") && renderIconButton("add", "New collection", openNewCollectionDialog),
  );
}

function renderTabs(context, pageNames) {
  const tabs = pageNames.map((pageName) =>
    createElement(
      "a",
      { href: context.buildUrl(pageName), "aria-current": pageName === context.pageName && "page" },
      formatIdentifier(pageName),
    ),
  );
  return createElement("nav", { "aria-label": "Pages" }, tabs);
}

function renderCounts(context) {
  const element = createElement("span.collection-counts");
  const updateCounts = () => {
    const { image_count: photoCount, face_count: faceCount } = context.collection;
    element.textContent = `${formatCount(photoCount, "photo")} · ${formatCount(faceCount, "face")}`;
  };
  context.addEventListener("collectionchange", updateCounts);
  updateCounts();
  return element;
}
