// Card that displays a job's progress and result.

import { rootApi, sleep } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatProblem } from "../error-messages.js";
import { formatDateTime, formatIdentifier, formatJsonValue, formatNumber } from "../format.js";
import { renderButton, renderDescriptionList } from "./controls.js";
import { FileReport, formatUnappliedFields } from "./file-report.js";
import { showErrorToast } from "./toasts.js";

const POLL_INTERVAL_MS = 700;
const MAX_VALUES_PER_FIELD = 20;
const UNAPPLIED_PAGE_SIZE = 20;

export function isJobActive(job) {
  return job.state === "queued" || job.state === "running";
}

/** Renders `job`. If it is active, polls it until it ends and then calls `onFinish`. */
export function renderJobCard(context, job, onFinish) {
  const path = `/jobs/${job.id}`;
  const badge = createElement("span.status-badge", { role: "status" });
  const body = createElement("div.stack");
  const cancelButton = renderButton("Cancel", () => rootApi.delete(path));
  const title = createElement(
    "div",
    createElement("h2", formatIdentifier(job.kind)),
    createElement("p.hint", `Job ${job.id} · ${formatDateTime(job.created_at)}`),
  );

  const updateCard = () => {
    badge.textContent = badge.dataset.state = job.state;
    cancelButton.hidden = !isJobActive(job) || !context.hasScope("write");
    setChildren(body, isJobActive(job) ? renderProgress(job) : renderResult(context, job));
  };
  const pollJob = async () => {
    while (isJobActive(job)) {
      await sleep(POLL_INTERVAL_MS);
      if (context.signal.aborted) return;
      try {
        job = await rootApi.get(path);
        updateCard();
      } catch (error) {
        setChildren(body, createElement("p.error-message", error.message));
      }
    }
    onFinish();
  };
  updateCard();
  if (isJobActive(job)) pollJob();
  const actions = createElement("div.row", cancelButton, badge);
  return createElement(
    "article.card.stack",
    createElement("div.row-between", title, actions),
    body,
  );
}

function renderProgress({ done, total }) {
  const suffix = total ? `of ${formatNumber(total)}` : "done";
  const range = total ? { max: total, value: done } : {};
  return [
    createElement("progress", { "aria-label": "Progress", ...range }),
    createElement("p.hint", `${formatNumber(done)} ${suffix}`),
  ];
}

function renderResult(context, { error, result }) {
  const {
    errors = [],
    not_applied: unappliedEntries = [],
    unused_csv_rows: unusedRows = [],
    ...fields
  } = result ?? {};
  const unusedRowEntries = unusedRows.map((filename) => ({
    filename,
    detail: "No file in the import has this name.",
  }));
  return [
    error && createElement("p.error-message", formatProblem(error)),
    renderDescriptionList(flattenFields(fields)),
    new FileReport("Rejected files", errors).element,
    unappliedEntries.length > 0 && renderUnappliedReport(context, unappliedEntries),
    new FileReport("Unused CSV rows", unusedRowEntries).element,
  ];
}

// A job lists stored photos by id only, so each file name takes a request.
function renderUnappliedReport(context, unappliedEntries) {
  const report = new FileReport("Not applied");
  const entries = [];
  const loadEntry = async ({ image_id: imageId, fields }) => {
    const { filename } = await context.api.get(`/images/${imageId}`).catch((error) => {
      if (error.problem?.code !== "image_not_found") throw error;
      return { filename: "A deleted photo" };
    });
    return { filename, detail: formatUnappliedFields(fields) };
  };
  const loadNextPage = async () => {
    try {
      for (const entry of unappliedEntries.slice(entries.length).slice(0, UNAPPLIED_PAGE_SIZE)) {
        entries.push(await loadEntry(entry));
      }
    } finally {
      report.setEntries(entries, unappliedEntries.length);
      moreButton.hidden = entries.length === unappliedEntries.length;
    }
  };
  const moreButton = renderButton("Show more", loadNextPage, "ghost");
  moreButton.hidden = true;
  report.element.append(moreButton);
  loadNextPage().catch(showErrorToast);
  return report.element;
}

// Returns `[label, text]` entries for any nested object, because each job kind has its own schema.
function flattenFields(fields, prefix = "") {
  return Object.entries(fields).flatMap(([field, value]) => {
    if (field.endsWith("_ids")) return []; // The console displays no row ids.
    const name = prefix + field;
    if (value?.constructor === Object) return flattenFields(value, `${name} `);
    const values = [value ?? []].flat();
    let text = values.slice(0, MAX_VALUES_PER_FIELD).map(formatFieldValue).join(", ");
    const omittedCount = values.length - MAX_VALUES_PER_FIELD;
    if (omittedCount > 0) text += ` and ${formatNumber(omittedCount)} more`;
    return text ? [[formatIdentifier(name), text]] : [];
  });
}

function formatFieldValue(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" ? formatNumber(value) : formatJsonValue(value);
}
