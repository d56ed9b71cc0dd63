// Toast notifications. A new toast replaces the current one.

import { createElement } from "../dom.js";

const DURATION_MS_BY_VARIANT = { success: 4000, error: 10_000 };

export function showToast(message, variant = "success") {
  const toast = createElement(`p.toast.${variant}`, { popover: "manual" }, message);
  document.getElementById("toasts").replaceChildren(toast);
  toast.showPopover(); // A popover is in the top layer, so it appears above a modal dialog.
  setTimeout(() => toast.remove(), DURATION_MS_BY_VARIANT[variant]);
}

export function showErrorToast(error) {
  showToast(error.message, "error");
}

export function dismissErrorToast() {
  document.querySelector(".toast.error")?.remove();
}
