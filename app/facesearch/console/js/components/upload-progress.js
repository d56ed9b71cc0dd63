// Card that displays an upload queue's progress and the files that need attention.

import { createElement } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { countFiles } from "../upload-tasks.js";
import { renderButton } from "./controls.js";
import { FileReport, formatUnappliedFields } from "./file-report.js";

export function renderUploadProgress(context, queue) {
  const title = createElement("h2");
  const summary = createElement("p", { role: "status" });
  const failureMessage = createElement("p.error-message", { role: "alert" });
  const progressBar = createElement("progress", { "aria-label": "Files sent" });
  const rejectedReport = new FileReport("Rejected files");
  const skippedReport = new FileReport("Skipped files");
  const unappliedReport = new FileReport("Not applied");
  const stopButton = renderButton("Stop", () => queue.stopUpload());
  const retryButton = renderButton("Send the remaining files", () => queue.retryUnsentTasks());
  const dismissButton = renderButton("Dismiss", () => queue.resetProgress(), "ghost");
  const header = createElement(
    "div.row-between",
    createElement("div", title, summary),
    createElement("div.row", retryButton, stopButton, dismissButton),
  );
  const reports = [rejectedReport, skippedReport, unappliedReport].map(({ element }) => element);
  const card = createElement("section.card.stack", header, progressBar, failureMessage, reports);

  const updateCard = () => {
    const { isUploading, totalCount, sentCount, unsentTasks, skippedFiles } = queue;
    const progressText = `${formatNumber(sentCount)} of ${formatCount(totalCount, "file")}`;
    card.hidden = !totalCount && !skippedFiles.length;
    title.textContent = `${isUploading ? "Sending" : "Sent"} ${progressText}`;
    if (!totalCount) title.textContent = "No photos to send";
    summary.textContent = formatSummary(queue);
    failureMessage.textContent = unsentTasks.length ? queue.failureMessage : "";
    Object.assign(progressBar, { max: totalCount || 1, value: sentCount });
    stopButton.hidden = progressBar.hidden = !isUploading;
    dismissButton.hidden = isUploading;
    retryButton.hidden = isUploading || !unsentTasks.length;
    rejectedReport.setEntries(queue.rejectedFiles);
    skippedReport.setEntries(skippedFiles);
    unappliedReport.setEntries(
      queue.unappliedFiles.map(({ filename, fields }) => ({
        filename,
        detail: formatUnappliedFields(fields),
      })),
    );
  };
  queue.addEventListener("change", updateCard, { signal: context.signal });
  updateCard();
  return card;
}

function formatSummary({ counts, importJobs, rejectedFiles, unsentTasks }) {
  const { added, faces, withoutFace, duplicate } = counts;
  const phrases = [
    added && `${formatCount(added, "photo")} added, with ${formatCount(faces, "face")}`,
    withoutFace && `${formatNumber(withoutFace)} without a face`,
    duplicate && `${formatNumber(duplicate)} already here`,
    importJobs.length && `${formatCount(importJobs.length, "import")} started`,
    rejectedFiles.length && `${formatNumber(rejectedFiles.length)} rejected`,
    unsentTasks.length && `${formatNumber(countFiles(unsentTasks))} not sent`,
  ];
  return phrases.filter(Boolean).join(" · ");
}
