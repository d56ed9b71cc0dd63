// Entry point and hash router. A route has the form `#/collection/page/id`.

import { apiKeyStorage, rootApi } from "./api.js";
import { renderAppHeader } from "./components/app-header.js";
import { closeDialogs, openFormDialog } from "./components/dialogs.js";
import { renderError, renderSpinner } from "./components/placeholders.js";
import { dismissErrorToast } from "./components/toasts.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { PageContext } from "./page-context.js";
import { clearPageStates } from "./page-state.js";
import { renderGroupsPage } from "./pages/groups.js";
import { renderJobsPage } from "./pages/jobs.js";
import { renderNoCollectionPage } from "./pages/no-collection.js";
import { renderPeoplePage } from "./pages/people.js";
import { renderPersonPage } from "./pages/person.js";
import { renderPhotosPage } from "./pages/photos.js";
import { renderSearchPage } from "./pages/search.js";
import { renderSettingsPage } from "./pages/settings.js";
import { renderSignInPage } from "./pages/sign-in.js";
import { Paginator } from "./paginator.js";
import { listenForExpiredUrls } from "./signed-urls.js";
import { cancelAllUploads, countRemainingFiles } from "./upload-queue.js";

const PAGE_RENDERERS = new Map([
  ["search", renderSearchPage],
  ["people", (context) => (context.resourceId ? renderPersonPage : renderPeoplePage)(context)],
  ["groups", renderGroupsPage],
  ["photos", renderPhotosPage],
  ["jobs", renderJobsPage],
  ["settings", renderSettingsPage],
]);

const root = document.getElementById("app");
let pageAbortController = new AbortController();

function unmountPage() {
  pageAbortController.abort();
  pageAbortController = new AbortController();
  closeDialogs();
  dismissErrorToast();
}

function confirmSignOut() {
  const fileCount = countRemainingFiles();
  if (!fileCount) return signOut();
  openFormDialog({
    title: "Abandon the upload?",
    content: createElement("p", `${formatCount(fileCount, "file")} will not be sent.`),
    submitLabel: "Sign out",
    isDestructive: true,
    onSubmit: () => signOut(),
  });
}

function signOut(authError) {
  const fileCount = countRemainingFiles();
  if (authError && fileCount) {
    const countText = formatCount(fileCount, "file");
    authError = new Error(`${authError.message} The upload stopped with ${countText} not sent.`);
  }
  unmountPage();
  cancelAllUploads();
  clearPageStates();
  apiKeyStorage.clear();
  document.title = "Sign in · facesearch";
  setChildren(root, renderSignInPage(renderRoute, authError));
  root.querySelector("input").focus();
}

async function renderRoute() {
  if (!apiKeyStorage.get()) return signOut();
  unmountPage();
  const { signal } = pageAbortController;
  const main = createElement("main", { tabindex: -1 }, renderSpinner("Loading"));
  setChildren(root, root.querySelector(".app-header"), main);
  try {
    const context = await loadPageContext(signal);
    if (signal.aborted) return;
    const hadFocus = root.contains(document.activeElement);
    document.title = [context.collection?.name, "facesearch"].filter(Boolean).join(" · ");
    setChildren(root, renderAppHeader(context, [...PAGE_RENDERERS.keys()], confirmSignOut), main);
    listenForExpiredUrls(context);
    const renderPage = context.collection
      ? PAGE_RENDERERS.get(context.pageName)
      : renderNoCollectionPage;
    setChildren(main, await renderPage(context));
    if (hadFocus) main.focus({ preventScroll: true });
  } catch (error) {
    if (error.problem?.code === "scope_too_small") signOut(error);
    else setChildren(main, renderError(error, renderRoute));
  }
}

async function loadPageContext(signal) {
  const [apiKey, collections] = await Promise.all([
    rootApi.get("/keys/current"),
    Paginator.fromResource(rootApi, "collections").loadUntil(Infinity),
  ]);
  const [, collectionName, pageName, resourceId] = location.hash.split("/");
  const collection = collectionName
    ? collections.find(({ name }) => name === collectionName)
    : collections[0];
  const defaultPageName = collection?.face_count ? "search" : "photos";
  return new PageContext({
    apiKey,
    collections,
    collection,
    pageName: PAGE_RENDERERS.has(pageName) ? pageName : defaultPageName,
    resourceId: Number(resourceId) || null,
    signal,
  });
}

addEventListener("hashchange", renderRoute);
// Concurrent requests fail together, and only the first must render the sign-in page.
addEventListener("unauthorized", (event) => apiKeyStorage.get() && signOut(event.detail));
// Closing the photo viewer goes back in history, which must not scroll the grid.
history.scrollRestoration = "manual";
// By default, the browser navigates to a file that is dropped outside a drop target.
for (const eventType of ["dragover", "drop"]) {
  addEventListener(eventType, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
renderRoute();
