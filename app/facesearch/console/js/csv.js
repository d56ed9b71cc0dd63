// Exports search results as CSV, escaped against formula injection and number conversion.

import { createElement } from "./dom.js";
import { formatJsonValue } from "./format.js";

const BYTE_ORDER_MARK = "\uFEFF"; // Excel needs it to detect UTF-8.
// A spreadsheet that splits at semicolons or tabs starts a cell there, even inside quotes.
const FORMULA_START_PATTERN = /(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;
// Text such as 00123, 1E5 or 3-4, which a spreadsheet would convert to a number or a date.
const NUMERIC_TEXT_PATTERN = /^\s*\.?\d[\d\s.,:/%eE+-]*$/;
const RESULT_FIELDS = "score match face_id image_id filename label external_id taken_at".split(" ");
const BOX_FIELDS = ["x", "y", "width", "height"];

export function downloadResultsCsv(results, filename) {
  const blob = new Blob([BYTE_ORDER_MARK, formatCsv(results)], { type: "text/csv" });
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: filename }).click();
  URL.revokeObjectURL(url);
}

function formatCsv(results) {
  const metadataFields = new Set(results.flatMap((result) => Object.keys(result.metadata)));
  // Pairs of a column name and a function that returns the column's value for a result.
  const columns = [
    ["rank", (_, index) => index + 1],
    ...RESULT_FIELDS.map((field) => [field, (result) => result[field]]),
    ...BOX_FIELDS.map((field) => [field, (result) => result.box?.[field]]),
    ...[...metadataFields].map((field) => [
      `metadata.${field}`,
      (result) => getMetadata(result, field),
    ]),
  ];
  const header = columns.map(([name]) => formatCell(name));
  const rows = results.map((result, index) =>
    columns.map(([name, getValue]) => formatCell(getValue(result, index), name === "taken_at")),
  );
  return [header, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}

// A field name such as "constructor" must not resolve to an inherited property.
function getMetadata({ metadata }, field) {
  return Object.hasOwn(metadata, field) ? metadata[field] : null;
}

function formatCell(value, isDate = false) {
  if (value === null || value === undefined) return "";
  if (isDate || typeof value === "number" || typeof value === "boolean") return value;
  const text = formatJsonValue(value);
  const escaped = NUMERIC_TEXT_PATTERN.test(text)
    ? `'${text}`
    : text.replace(FORMULA_START_PATTERN, "$1'");
  return `"${escaped.replaceAll('"', '""')}"`;
}
