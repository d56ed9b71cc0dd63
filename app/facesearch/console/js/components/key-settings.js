// Lists of guest links and API keys, with creation and revocation.

import { rootApi } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import { Paginator } from "../paginator.js";
import {
  renderButton,
  renderCheckbox,
  renderChoiceField,
  renderInputField,
  renderWithHint,
} from "./controls.js";
import { renderCopyField } from "./copy-field.js";
import { openFormDialog, openInfoDialog } from "./dialogs.js";
import { parseExpiry, renderExpiryField } from "./expiry-field.js";
import { openGuestLinkDialog } from "./guest-link-dialog.js";
import { renderError } from "./placeholders.js";

const SCOPE_OPTIONS = {
  find: "find: search by selfie only",
  search: "search: also browse and export",
  write: "write: also edit and delete",
  admin: "admin: full access",
};

/** Returns the contents of two cards, `{guestLinks, apiKeys}`, which share one list of keys. */
export function renderKeySettings(context) {
  if (context.apiKey.collections) {
    const message = "This needs an admin key that is not limited to specific collections.";
    return { guestLinks: createElement("p", message), apiKeys: createElement("p", message) };
  }
  const linkList = createElement("ul.key-list", { "aria-label": "Guest links" });
  const keyList = createElement("ul.key-list", { "aria-label": "API keys" });
  const isGuestLink = ({ scope, collections }) =>
    scope === "find" && collections?.length === 1 && collections[0] === context.collection.name;

  const reloadKeys = async () => {
    try {
      const allKeys = await Paginator.fromResource(rootApi, "keys").loadUntil(Infinity);
      const keys = allKeys.filter((key) => !key.revoked_at).reverse();
      const renderRow = (key) => renderKeyRow(context, key, reloadKeys);
      setChildren(linkList, keys.filter(isGuestLink).map(renderRow));
      setChildren(keyList, keys.filter((key) => !isGuestLink(key)).map(renderRow));
    } catch (error) {
      setChildren(keyList, createElement("li", renderError(error, reloadKeys)));
    }
  };
  reloadKeys();

  const renderHeader = (description, buttonLabel, openDialog) =>
    createElement(
      "div.row-between",
      createElement("p", description),
      renderButton(buttonLabel, () => openDialog(context, reloadKeys)),
    );
  const linkDescription = "Guests open a link or QR code and find their photos with a selfie.";
  const keyDescription = "Keys give people and programs access to this server.";
  return {
    guestLinks: [renderHeader(linkDescription, "New guest link", openGuestLinkDialog), linkList],
    apiKeys: [renderHeader(keyDescription, "New key", openNewKeyDialog), keyList],
  };
}

function renderKeyRow(context, key, onRevoked) {
  const isOwnKey = key.id === context.apiKey.id;
  const details = [
    key.scope,
    key.collections ? key.collections.join(", ") || "no collections" : "all collections",
    formatExpiry(key.expires_at),
    isOwnKey && "your current key",
  ];
  const warning = isOwnKey
    ? "You are signed in with this key. You will be signed out, and need another key to sign in."
    : "It stops working immediately for everyone who has it. This cannot be undone.";
  const confirmRevocation = () =>
    openFormDialog({
      title: `Revoke ${key.name}?`,
      submitLabel: "Revoke",
      isDestructive: true,
      content: createElement("p", warning),
      onSubmit: () => rootApi.delete(`/keys/${key.id}`).then(onRevoked),
    });
  const description = createElement(
    "div",
    createElement("p", createElement("b", key.name)),
    createElement("p.hint", details.filter(Boolean).join(" · ")),
  );
  const revokeButton = renderButton("Revoke", confirmRevocation, "danger.ghost");
  return createElement("li.row-between", description, revokeButton);
}

function formatExpiry(expiresAt) {
  if (!expiresAt) return "no expiry";
  return `${new Date(expiresAt) > Date.now() ? "expires" : "expired"} ${formatDateTime(expiresAt)}`;
}

function openNewKeyDialog(context, onCreated) {
  const collectionName = context.collection.name;
  openFormDialog({
    title: "New key",
    submitLabel: "Create",
    content: [
      renderWithHint(
        renderInputField("Name", { name: "name", required: true, maxlength: 500 }),
        "Identifies the key in Settings and in the audit log.",
      ),
      renderWithHint(
        renderChoiceField("Scope", SCOPE_OPTIONS, { name: "scope", value: "search" }),
        "Each scope includes the ones before it. A find key cannot sign in to the console.",
      ),
      renderWithHint(
        renderCheckbox(`Limit to ${collectionName}`, { name: "isLimited", checked: true }),
        "A limited key cannot access other collections or manage keys.",
      ),
      renderWithHint(renderExpiryField("Expires"), "Leave it empty for a key that never expires."),
    ],
    async onSubmit({ name, scope, isLimited, expiresAt }) {
      const { key } = await rootApi.post("/keys", {
        name,
        scope,
        collections: isLimited ? [collectionName] : null,
        expires_at: parseExpiry(expiresAt),
      });
      const hint = "Copy it now. It is shown only once.";
      openInfoDialog("Key created", renderWithHint(renderCopyField("Key", key), hint));
      onCreated();
    },
  });
}
