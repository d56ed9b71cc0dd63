// The guest page: takes a selfie, shows the matching photos and downloads them.

import { createElement, setChildren } from "../dom.js";
import { downloadZip } from "../zip-download.js";
import { GuestError, createDownloadError, openGuestLink, searchBySelfie } from "./guest-search.js";

const getElement = (id) => document.getElementById(id);
const getDownloadUrl = (photo) => photo.image_url ?? photo.preview_url;

let guestLink;
let currentSearch; // {selfie, results}, where `results` is the promise of `searchBySelfie`

async function startSearch(selfie) {
  renderPhotos([]);
  getElement("error").textContent = "";
  getElement("status").textContent = "Searching…";
  const search = (currentSearch = { selfie, results: searchBySelfie(guestLink, selfie) });
  try {
    const { photos } = await search.results;
    if (search !== currentSearch) return;
    renderPhotos(photos);
    getElement("status").textContent = describePhotoCount(photos.length);
  } catch (error) {
    if (search !== currentSearch) return;
    getElement("status").textContent = "";
    showError(error);
  }
}

/** Returns the current photos. Searches again first if their links are about to expire. */
async function getPhotosWithValidLinks() {
  const search = currentSearch;
  const { renewAt } = await search.results;
  if (Date.now() > renewAt && search === currentSearch) startSearch(search.selfie);
  return (await currentSearch.results).photos;
}

function describePhotoCount(count) {
  if (count === 0) return "No photos of you were found. Try another selfie, or come back later.";
  return count === 1 ? "1 photo of you" : `${count.toLocaleString()} photos of you`;
}

function renderPhotos(photos) {
  setChildren(getElement("photos"), photos.map(renderPhoto));
  getElement("download-all").hidden = !photos.some(getDownloadUrl);
}

function renderPhoto(photo, index) {
  const src = photo.preview_url ?? photo.thumbnail_url;
  const image = createElement("img", {
    loading: "lazy",
    src,
    alt: `Photo ${index + 1}`,
    onerror: () => getPhotosWithValidLinks().catch(showError),
  });
  const onclick = () => downloadPhoto(photo.image_id).catch(showError);
  return createElement(
    "li",
    createElement("a", { href: src, target: "_blank", rel: "noreferrer" }, image),
    getDownloadUrl(photo) && createElement("button.button", { type: "button", onclick }, "Download"),
  );
}

async function downloadPhoto(imageId) {
  const photo = (await getPhotosWithValidLinks()).find((result) => result.image_id === imageId);
  if (photo) createElement("a", { href: getDownloadUrl(photo), download: true }).click();
}

async function downloadAllPhotos() {
  const urls = (await getPhotosWithValidLinks()).map(getDownloadUrl).filter(Boolean);
  getElement("error").textContent = "";
  if (urls.length) downloadZip(urls, (problem) => showError(createDownloadError(problem)));
}

function showError(error) {
  if (!(error instanceof GuestError)) throw error;
  getElement("error").textContent = error.message;
}

function bindFileInput(buttonId, inputId) {
  const input = getElement(inputId);
  getElement(buttonId).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const [selfie] = input.files;
    input.value = ""; // Choosing the same file again must fire `change` too.
    if (selfie) startSearch(selfie);
  });
}

bindFileInput("take-selfie", "camera-input");
bindFileInput("choose-photo", "photo-input");
getElement("download-all").addEventListener("click", () => downloadAllPhotos().catch(showError));
addEventListener("hashchange", () => location.reload());
openGuestLink().then((link) => {
  guestLink = link;
  getElement("selfie-controls").hidden = false;
}, showError);
