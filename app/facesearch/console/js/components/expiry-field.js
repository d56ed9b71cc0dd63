// Field for an expiry time, entered in the browser's time zone.

import { renderInputField } from "./controls.js";

const MINUTE_MS = 60_000;
export const DAY_MS = 24 * 60 * MINUTE_MS;

/** Renders an input named `expiresAt`. `value` is a timestamp or null. */
export function renderExpiryField(label, { value, ...attributes } = {}) {
  return renderInputField(label, {
    name: "expiresAt",
    type: "datetime-local",
    max: "9998-12-31T23:59",
    value: formatLocalTime(value),
    ...attributes,
  });
}

/** Converts a timestamp to the value of a `datetime-local` input, and null to "". */
export function formatLocalTime(timestamp) {
  if (!timestamp) return "";
  const date = new Date(timestamp);
  return new Date(date - date.getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}

/** Converts the input's value to a UTC timestamp, and "" to null. Throws for a past time. */
export function parseExpiry(localTime) {
  if (!localTime) return null;
  const date = new Date(localTime);
  if (date <= Date.now()) throw new Error("The expiry is in the past. Choose a future time.");
  return date.toISOString();
}
