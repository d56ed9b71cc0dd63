// List of file names, each with the reason why it was not stored, or not stored completely.

import { createElement, setChildren } from "../dom.js";
import { formatNumber } from "../format.js";

const UNAPPLIED_REASONS = {
  label: "The label: no face is clearly that person's, or the face has another label.",
  names: "A name in the photo's metadata: no face is clearly that person's.",
  sidecar: "The sidecar: it cannot be read.",
  taken_at: "The date: the stored photo has another one.",
  external_id: "The external id: the stored photo has another one.",
  metadata: "The metadata: the stored photo has other values.",
};

/** Returns the explanation of an image's `not_applied` fields. */
export function formatUnappliedFields(fields) {
  const formatField = (field) =>
    UNAPPLIED_REASONS[field] ??
    `The field “${field.replace(/^metadata\./, "")}”: the stored photo has another value.`;
  return fields.map(formatField).join(" ");
}

export class FileReport {
  #title;
  #heading = createElement("h3");
  #list;

  constructor(title, entries = []) {
    this.#title = title;
    this.#list = createElement("ul.rejected-files", { "aria-label": title });
    this.element = createElement("section", this.#heading, this.#list);
    this.setEntries(entries);
  }

  /** `entries` are `{filename, detail}`. Between calls the array only grows, or is emptied. */
  setEntries(entries, totalCount = entries.length) {
    this.element.hidden = !totalCount;
    this.#heading.textContent = `${this.#title} · ${formatNumber(totalCount)}`;
    if (entries.length < this.#list.childElementCount) setChildren(this.#list);
    for (const { filename, detail } of entries.slice(this.#list.childElementCount)) {
      this.#list.append(
        createElement("li", createElement("b", filename), createElement("span", detail)),
      );
    }
  }
}
