// Converts the user's files to upload tasks: photos with their sidecars, and imports with a CSV.

import { createSidecarMatcher, isSidecar } from "./sidecars.js";
import { createTarFile } from "./tar.js";

const SKIP_REASONS = {
  sidecar: "No photo in this upload has this sidecar's name. Add the two together.",
  csvWithoutPhotos: "A CSV applies to the photos or the archive that you add together with it.",
  multipleCsvs: "An upload takes one CSV. Add the photos again with only this CSV to apply it.",
};

/**
 * Returns `{tasks, skippedFiles}`. A task is `{file, labelsFromFolders}` with `sidecars` for a
 * photo, or with `isImport` and an optional `csv` for an archive. Only an import reads a CSV, so
 * photos that have one become a single tar archive, whose task lists them as `photoTasks`.
 */
export function createUploadTasks(files, labelsFromFolders) {
  const {
    csvs = [],
    sidecars = [],
    archives = [],
    photos = [],
  } = Object.groupBy(files, getFileGroup);
  const findSidecars = createSidecarMatcher(sidecars);
  const photoTasks = photos.map((file) => ({
    file,
    labelsFromFolders,
    sidecars: findSidecars(file),
  }));
  const usedSidecars = new Set(photoTasks.flatMap((task) => task.sidecars));
  const hasPhotos = photos.length + archives.length > 0;
  const csv = hasPhotos && csvs.length === 1 ? csvs[0] : null;
  const createImportTask = (file) => ({ file, labelsFromFolders, csv, isImport: true });
  const tasks = archives.map(createImportTask);
  const csvReason = hasPhotos ? SKIP_REASONS.multipleCsvs : SKIP_REASONS.csvWithoutPhotos;
  const skippedFiles = [
    ...(csv ? [] : csvs).map(({ name }) => ({ filename: name, detail: csvReason })),
    ...sidecars
      .filter((file) => !usedSidecars.has(file))
      .map(({ name }) => ({ filename: name, detail: SKIP_REASONS.sidecar })),
  ];
  if (!csv || !photos.length) return { tasks: tasks.concat(photoTasks), skippedFiles };
  const archive = createTarFile([...photos, ...usedSidecars], `Photos with ${csv.name}`);
  return { tasks: [...tasks, { ...createImportTask(archive), photoTasks }], skippedFiles };
}

/** Returns the number of photos and archives that the user selected for `tasks`. */
export function countFiles(tasks) {
  return tasks.reduce((count, task) => count + (task.photoTasks?.length ?? 1), 0);
}

function getFileGroup(file) {
  if (/\.csv$/i.test(file.name)) return "csvs";
  if (/\.(zip|tar|tgz|tar\.(gz|bz2|xz))$/i.test(file.name)) return "archives";
  return isSidecar(file) ? "sidecars" : "photos";
}
