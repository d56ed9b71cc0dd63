// Uploads files to a collection in batches. A queue keeps running when the user changes page.

import { ApiError, createFormData } from "./api.js";
import { showErrorToast } from "./components/toasts.js";
import { formatCount } from "./format.js";
import { countFiles, createUploadTasks } from "./upload-tasks.js";

const MAX_FILES_PER_BATCH = 8;
const MAX_BYTES_PER_BATCH = 32 * 2 ** 20;
const MAX_CONCURRENT_REQUESTS = 2;
const REJECTION_STATUSES = [413, 422]; // Any other failure is unrelated to the files' content.

const queuesByCollectionKey = new Map();

/** Returns the upload queue of the context's collection, and creates it on first use. */
export function getUploadQueue(context) {
  const key = context.collectionKey;
  if (!queuesByCollectionKey.has(key)) queuesByCollectionKey.set(key, new UploadQueue(context));
  return queuesByCollectionKey.get(key);
}

/** Returns the number of files in all queues that are pending, in flight or awaiting a retry. */
export function countRemainingFiles() {
  const queues = [...queuesByCollectionKey.values()];
  return queues.reduce((count, queue) => count + queue.totalCount - queue.sentCount, 0);
}

export function cancelAllUploads() {
  for (const queue of queuesByCollectionKey.values()) queue.stopUpload();
  queuesByCollectionKey.clear();
}

addEventListener("beforeunload", (event) => countRemainingFiles() && event.preventDefault());

/** Dispatches a `change` event whenever its progress changes. */
class UploadQueue extends EventTarget {
  #api;
  #collection;
  #pendingTasks = [];
  #workerCount = 0;
  #abortController = new AbortController();

  constructor({ api, collection }) {
    super();
    this.#api = api;
    this.#collection = collection;
    this.resetProgress();
  }

  get isUploading() {
    return this.#workerCount > 0;
  }

  resetProgress() {
    this.totalCount = this.sentCount = 0;
    this.counts = { added: 0, duplicate: 0, faces: 0, withoutFace: 0 };
    this.importJobs = [];
    this.rejectedFiles = []; // {filename, detail}
    this.skippedFiles = []; // {filename, detail}
    this.unappliedFiles = []; // {filename, fields}
    this.unsentTasks = []; // Stopped or failed tasks, which can be retried.
    this.failureMessage = null;
    this.#emitChange();
  }

  addFiles(files, labelsFromFolders) {
    const reports = [this.rejectedFiles, this.skippedFiles, this.unappliedFiles, this.unsentTasks];
    if (!this.isUploading && !reports.some((entries) => entries.length)) this.resetProgress();
    const { tasks, skippedFiles } = createUploadTasks(files, labelsFromFolders);
    // A file that the user adds again replaces its unsent task.
    const getFileKey = ({ file }) => `${file.size}/${file.name}`;
    const fileKeys = new Set(
      tasks.flatMap((task) => [task, ...(task.photoTasks ?? [])]).map(getFileKey),
    );
    const unsentTasks = this.unsentTasks.filter((task) => !fileKeys.has(getFileKey(task)));
    this.totalCount += countFiles(tasks) + countFiles(unsentTasks) - countFiles(this.unsentTasks);
    this.unsentTasks = unsentTasks;
    this.skippedFiles = this.skippedFiles.concat(skippedFiles);
    this.#enqueueTasks(tasks);
  }

  retryUnsentTasks() {
    this.failureMessage = null;
    this.#enqueueTasks(this.unsentTasks.splice(0));
  }

  /** Aborts archives in flight. Photo batches in flight finish, so that their outcome is known. */
  stopUpload() {
    this.unsentTasks = this.unsentTasks.concat(this.#pendingTasks.splice(0));
    this.#abortController.abort();
    this.#abortController = new AbortController();
    this.#emitChange();
  }

  #enqueueTasks(tasks) {
    this.#pendingTasks = this.#pendingTasks.concat(tasks);
    while (this.#pendingTasks.length && this.#workerCount < MAX_CONCURRENT_REQUESTS)
      this.#runWorker();
    this.#emitChange();
  }

  async #runWorker() {
    this.#workerCount++;
    while (this.#pendingTasks.length) {
      const batch = this.#dequeueBatch();
      const { signal } = this.#abortController;
      try {
        await this.#requireSameCollection();
        signal.throwIfAborted();
        await (batch[0].isImport
          ? this.#uploadArchive(batch[0], signal)
          : this.#uploadPhotos(batch));
        this.sentCount += countFiles(batch);
      } catch (error) {
        this.#recordFailure(batch, error);
      }
      this.#emitChange();
    }
    this.#workerCount--;
    this.#emitChange();
  }

  // A batch is one archive, or consecutive photos up to the file and byte limits.
  #dequeueBatch() {
    const batch = [this.#pendingTasks.shift()];
    if (batch[0].isImport) return batch;
    let byteCount = batch[0].file.size;
    while (this.#pendingTasks.length && batch.length < MAX_FILES_PER_BATCH) {
      const { file, isImport } = this.#pendingTasks[0];
      byteCount += file.size;
      if (byteCount > MAX_BYTES_PER_BATCH || isImport) break;
      batch.push(this.#pendingTasks.shift());
    }
    return batch;
  }

  // A route has only the collection's name, which a new collection can reuse.
  async #requireSameCollection() {
    const { created_at: createdAt } = await this.#api.get("");
    if (createdAt === this.#collection.created_at) return;
    throw new ApiError({ code: "collection_not_found", detail: "The collection was replaced." });
  }

  async #uploadPhotos(batch) {
    const formData = createFormData({
      files: batch.map((task) => task.file),
      label: batch.map(getLabel),
      sidecars: batch.flatMap((task) => task.sidecars),
      sidecar_index: batch.flatMap((task, index) => task.sidecars.map(() => index)),
    });
    // If the server rejects every file, the error body has a result for each.
    const { images } = await this.#api.post("/images", formData).catch((error) => {
      if (error.problem?.images) return error.problem;
      throw error;
    });
    for (const { status, filename, error, faces, not_applied: fields } of images) {
      if (fields.length) this.unappliedFiles.push({ filename, fields });
      if (error) this.rejectedFiles.push({ filename, detail: error.detail });
      else this.counts[status]++;
      if (status !== "added") continue;
      this.counts.faces += faces.length;
      if (!faces.length) this.counts.withoutFace++;
    }
  }

  async #uploadArchive({ file, csv, labelsFromFolders }, signal) {
    const formData = createFormData({ file, csv, labels_from_folders: labelsFromFolders });
    const job = await this.#api.post("/imports", formData, signal);
    this.importJobs.push(job);
  }

  #recordFailure(batch, error) {
    const { code, status } = error.problem ?? {};
    const [task] = batch;
    if (!REJECTION_STATUSES.includes(status)) {
      this.unsentTasks.push(...batch);
      if (error.name !== "AbortError") this.failureMessage = error.message;
      if (code === "collection_not_found") this.#discardUpload();
    } else if (code === "bad_csv" || task.photoTasks) {
      const detail = `${error.message} The photos were not sent; you can send them without it.`;
      this.rejectedFiles.push({ filename: task.csv.name, detail });
      this.unsentTasks = this.unsentTasks.concat(task.photoTasks ?? { ...task, csv: null });
    } else {
      this.rejectedFiles.push(
        ...batch.map(({ file }) => ({ filename: file.name, detail: error.message })),
      );
      this.sentCount += batch.length;
    }
  }

  #discardUpload() {
    this.stopUpload();
    const countText = formatCount(this.totalCount - this.sentCount, "file");
    this.failureMessage = `The upload stopped with ${countText} not sent, because the collection ${this.#collection.name} was deleted.`;
    showErrorToast(new Error(this.failureMessage));
    for (const [key, queue] of queuesByCollectionKey) {
      if (queue === this) queuesByCollectionKey.delete(key);
    }
  }

  #emitChange() {
    this.dispatchEvent(new Event("change"));
  }
}

// The `name` of a file from a directory is its relative path.
function getLabel({ file, labelsFromFolders }) {
  const directoryName = file.name.split("/").at(-2);
  return labelsFromFolders && directoryName ? directoryName : "";
}
