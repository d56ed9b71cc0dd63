// File input by picker, drag and drop, or paste. A file from a directory has its path as its name.

import { createElement } from "../dom.js";
import { renderButton } from "./controls.js";
import { showErrorToast } from "./toasts.js";

// Thumbnail caches, recycle bins, snapshots and system metadata, as in formats/paths.py.
const SYSTEM_NAMES = new Set([
  ...["@eadir", "@tmp", "@sharebin", "@sharesnap", "#recycle", "#snapshot"],
  ...["@recycle", "@recently-snapshot", "@__thumb", "@transcode"],
  ...["$recycle.bin", "recycler", "system volume information", "thumbs.db", "desktop.ini"],
  ...["__macosx", "network trash folder", "temporary items", "~snapshot", "lost+found"],
]);

/** Renders a button that opens the browser's file or directory picker and calls `onFiles(files)`. */
export function renderFilePicker(text, onFiles, { directory = false, variant } = {}) {
  const onchange = () => {
    const files = [...input.files].map((file) => renameFile(file, file.webkitRelativePath));
    input.value = ""; // Otherwise, selecting the same file again fires no `change` event.
    emitFiles(files, onFiles);
  };
  const attributes = { type: "file", multiple: true, webkitdirectory: directory, hidden: true };
  const input = createElement("input", { ...attributes, onchange });
  return [renderButton(text, () => input.click(), variant), input];
}

/** Calls `onFiles(files)` for files dropped or pasted in `target`, until `signal` aborts. */
export function listenForFiles(target, onFiles, signal) {
  const addListener = (type, listener) => target.addEventListener(type, listener, { signal });
  // While a dialog is open, the page behind it ignores files.
  const isTopLayer = () => (document.querySelector("dialog") ?? target) === target;
  const acceptsTransfer = (dataTransfer) => isTopLayer() && dataTransfer.types.includes("Files");
  const setDragging = (isDragging) => target.classList.toggle("dragging", isDragging);

  addListener("dragover", (event) => setDragging(acceptsTransfer(event.dataTransfer)));
  addListener("dragleave", () => setDragging(false));
  addListener("drop", (event) => {
    setDragging(false);
    if (!acceptsTransfer(event.dataTransfer)) return;
    readDroppedFiles(event.dataTransfer).then((files) => emitFiles(files, onFiles), showErrorToast);
  });
  addListener("paste", (event) => {
    if (!acceptsTransfer(event.clipboardData)) return;
    event.preventDefault();
    emitFiles([...event.clipboardData.files], onFiles);
  });
}

function emitFiles(files, onFiles) {
  const acceptedFiles = files.filter((file) => !isHiddenPath(file.name));
  if (acceptedFiles.length) onFiles(acceptedFiles);
  else showErrorToast(new Error("There are no files in that."));
}

async function readDroppedFiles(dataTransfer) {
  const items = [...dataTransfer.items].filter((item) => item.kind === "file");
  const filesPerItem = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readFilesRecursively(entry) : item.getAsFile();
  });
  return (await Promise.all(filesPerItem)).flat();
}

async function readFilesRecursively(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [renameFile(file, entry.fullPath.slice(1))];
  }
  const reader = entry.createReader();
  const filesPerEntry = [];
  // `readEntries` returns up to 100 entries per call, then an empty array.
  for (;;) {
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return filesPerEntry.flat();
    filesPerEntry.push(...(await Promise.all(entries.map(readFilesRecursively))));
  }
}

function renameFile(file, path) {
  return path ? new File([file], path, { type: file.type }) : file;
}

/** Ignores the first component of `path`, which is the file or directory that the user selected. */
function isHiddenPath(path) {
  const [, ...names] = path.toLowerCase().split("/");
  return names.some(
    (name) => name.startsWith(".") || SYSTEM_NAMES.has(name) || name.endsWith(".lrdata"),
  );
}
