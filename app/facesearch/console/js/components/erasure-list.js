// List of a collection's erasures, with buttons that lift an erasure or its upload block.

import { createElement, setChildren } from "../dom.js";
import { formatCount, formatDateTime } from "../format.js";
import { Paginator } from "../paginator.js";
import { renderButton } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { showErrorToast } from "./toasts.js";

export function renderErasureList(context) {
  const list = createElement("div.stack");

  const reloadErasures = async () => {
    const erasures = await Paginator.fromResource(context.api, "erasures").loadUntil(Infinity);
    const emptyMessage = createElement("p.hint", "No erasures.");
    setChildren(list, erasures.length ? erasures.reverse().map(renderRow) : emptyMessage);
  };

  const renderLiftButton = (title, warning, path) =>
    renderButton(title, () =>
      openFormDialog({
        title: `${title}?`,
        content: createElement("p", warning),
        submitLabel: "Lift",
        isDestructive: true,
        onSubmit: () => context.api.delete(path).then(reloadErasures),
      }),
    );

  const renderRow = (erasure) => {
    const path = `/erasures/${erasure.id}`;
    const summary = [
      formatDateTime(erasure.created_at),
      formatCount(erasure.file_count, "file"),
      erasure.block_uploads && `blocks ${erasure.blocked_names.join(", ") || "an unnamed person"}`,
    ];
    const buttons = [
      erasure.block_uploads &&
        renderLiftButton(
          "Lift the block",
          "New photos of this person will be accepted.",
          `${path}/block`,
        ),
      renderLiftButton(
        "Lift the erasure",
        "The erased files can be uploaded again. Nothing is restored.",
        path,
      ),
    ];
    return createElement(
      "div.row-between",
      createElement("p", summary.filter(Boolean).join(" · ")),
      createElement("div.row", buttons),
    );
  };

  reloadErasures().catch(showErrorToast);
  return list;
}
