// Formats numbers, timestamps and field names for display.

export function formatNumber(value) {
  return value.toLocaleString("en");
}

/** Returns `count` with its noun, such as "1 face" or "1,200 faces". */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

export function formatDateTime(isoTimestamp) {
  return new Date(isoTimestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/** Converts "face_count" to "Face count". */
export function formatIdentifier(identifier) {
  return identifier[0].toUpperCase() + identifier.slice(1).replaceAll("_", " ");
}

/** Returns a string unchanged and any other value as JSON. */
export function formatJsonValue(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}
