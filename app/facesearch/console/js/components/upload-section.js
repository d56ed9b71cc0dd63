// The Photos page's drop zone, upload progress and running imports.

import { rootApi } from "../api.js";
import { createElement } from "../dom.js";
import { getUploadQueue } from "../upload-queue.js";
import { renderCheckbox } from "./controls.js";
import { listenForFiles, renderFilePicker } from "./file-input.js";
import { isJobActive, renderJobCard } from "./job-card.js";
import { renderUploadProgress } from "./upload-progress.js";

/** Calls `onPhotosAdded()` whenever an upload or an import ends. */
export async function renderUploadSection(context, onPhotosAdded) {
  const { jobs } = await rootApi.get("/jobs", { collection: context.collection.name });
  const queue = getUploadQueue(context);
  const jobList = createElement("div.stack");
  const displayedJobIds = new Set();
  const displayJobs = (importJobs) => {
    for (const job of importJobs.filter(({ id }) => !displayedJobIds.has(id))) {
      displayedJobIds.add(job.id);
      jobList.append(renderJobCard(context, job, onPhotosAdded));
    }
  };
  const isOwnJob = (job) => queue.importJobs.some(({ id }) => id === job.id);
  displayJobs(jobs.filter((job) => job.kind === "import" && (isJobActive(job) || isOwnJob(job))));
  if (!context.hasScope("write")) return createElement("div.page-section", jobList);

  const handleQueueChange = () => {
    displayJobs(queue.importJobs);
    if (!queue.isUploading && queue.sentCount) onPhotosAdded();
  };
  queue.addEventListener("change", handleQueueChange, { signal: context.signal });
  const progressCard = renderUploadProgress(context, queue);
  return createElement(
    "div.stack.page-section",
    renderDropzone(context, queue),
    progressCard,
    jobList,
  );
}

function renderDropzone(context, queue) {
  const labelCheckbox = renderCheckbox("Label each photo with the name of its folder");
  const addFiles = (files) => queue.addFiles(files, labelCheckbox.control.checked);
  listenForFiles(document.body, addFiles, context.signal);
  const heading = createElement("h2", "Drop photos, folders or a zip archive here");
  return createElement(
    "div.dropzone",
    createElement("div", heading, labelCheckbox),
    createElement(
      "div.row",
      renderFilePicker("Choose files", addFiles, { variant: "primary" }),
      renderFilePicker("Choose a folder", addFiles, { directory: true }),
    ),
  );
}
