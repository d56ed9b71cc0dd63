// Modal dialogs.

import { createElement } from "../dom.js";
import { renderButton, renderForm, renderSubmitButton } from "./controls.js";
import { showErrorToast } from "./toasts.js";

/** Opens and returns a modal dialog, which is removed from the DOM when it closes. */
export function openDialog(className, label, ...children) {
  const onclose = () => dialog.remove();
  const dialog = createElement(`dialog.${className}`, { "aria-label": label, onclose }, children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** Opens and returns a dialog with a title, `content` and a Close button after `actions`. */
export function openInfoDialog(title, content, ...actions) {
  const closeButton = renderButton("Close", () => dialog.close());
  const footer = createElement("div.row.end", actions, closeButton);
  const body = createElement("div.stack", createElement("h2", title), content, footer);
  const dialog = openDialog("form-dialog", title, body);
  return dialog;
}

/**
 * Opens and returns a dialog with a form. It closes when `onSubmit(values)` succeeds. Until then it
 * shows `pendingMessage` and cannot be cancelled, because closing it would not stop the request.
 */
export function openFormDialog({
  title,
  content,
  submitLabel,
  onSubmit,
  pendingMessage,
  isDestructive = false,
}) {
  const cancelButton = renderButton("Cancel", () => dialog.close());
  const pendingStatus = createElement("p", { role: "status", hidden: true }, pendingMessage);
  const setPending = (isPending) => {
    cancelButton.disabled = isPending;
    pendingStatus.hidden = !isPending || !pendingMessage;
    dialog.setAttribute("closedby", isPending ? "none" : "closerequest");
  };
  const handleSubmit = async (values) => {
    setPending(true);
    try {
      await onSubmit(values);
      dialog.close();
    } catch (error) {
      if (dialog.open) throw error;
      showErrorToast(error); // A route change closed the dialog.
    } finally {
      setPending(false);
    }
  };
  // Cancel comes first so that, in a form without fields, it gets the focus and Enter is harmless.
  const actions = createElement(
    "div.row.end",
    cancelButton,
    renderSubmitButton(submitLabel, isDestructive ? "danger" : "primary"),
  );
  const heading = createElement("h2", title);
  const form = renderForm(handleSubmit, heading, content, pendingStatus, actions);
  const dialog = openDialog("form-dialog", title, form);
  // For browsers without `closedby`.
  dialog.addEventListener("cancel", (event) => cancelButton.disabled && event.preventDefault());
  return dialog;
}

export function openDeleteDialog(title, warning, onSubmit) {
  const content = createElement("p", warning);
  return openFormDialog({ title, content, submitLabel: "Delete", onSubmit, isDestructive: true });
}
