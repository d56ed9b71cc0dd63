// Dialogs that create a guest link, which is a `find` key in the URL fragment of /find.

import { rootApi } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime } from "../format.js";
import { renderButton, renderInputField, renderWithHint } from "./controls.js";
import { renderCopyField } from "./copy-field.js";
import { openFormDialog, openInfoDialog } from "./dialogs.js";
import { DAY_MS, parseExpiry, renderExpiryField } from "./expiry-field.js";
import { renderError } from "./placeholders.js";

const DEFAULT_LIFETIME_DAYS = 30;
const LOOPBACK_HOST_PATTERN = /^((.+\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])$/;

export function openGuestLinkDialog(context, onCreated) {
  const collectionName = context.collection.name;
  const defaultExpiry = Date.now() + DEFAULT_LIFETIME_DAYS * DAY_MS;
  const accessNotice =
    `Anyone with the link can find and download the photos in ${collectionName} ` +
    "of any person whose picture they have.";
  openFormDialog({
    title: "New guest link",
    submitLabel: "Create",
    content: [
      renderLoopbackWarning(),
      createElement("p", accessNotice),
      renderWithHint(
        renderInputField("Name", { name: "name", value: "Guests", required: true, maxlength: 500 }),
        "Identifies the link in Settings and in the audit log. Guests do not see it.",
      ),
      renderWithHint(
        renderExpiryField("Expires", { value: defaultExpiry, required: true }),
        "The link stops working at this local time. You can revoke it earlier.",
      ),
    ],
    async onSubmit({ name, expiresAt }) {
      const apiKey = await rootApi.post("/keys", {
        name,
        scope: "find",
        collections: [collectionName],
        expires_at: parseExpiry(expiresAt),
      });
      showGuestLink(collectionName, apiKey);
      onCreated();
    },
  });
}

function showGuestLink(collectionName, apiKey) {
  // Browsers send a URL fragment neither to the server nor in a Referer header.
  const fragment = new URLSearchParams({ key: apiKey.key, collection: collectionName });
  const link = `${location.origin}/find#${fragment}`;
  const figure = createElement("figure.qr-code");
  const qrActions = createElement("div.row");
  const caption = `Scan to find your photos. Valid until ${formatDateTime(apiKey.expires_at)}.`;

  // The key is shown only once, so a failure here must leave the link on screen.
  const loadQrCode = async () => {
    try {
      const { data_url: dataUrl } = await rootApi.post("/qr-codes", { text: link });
      const image = createElement("img", { src: dataUrl, alt: "QR code of the guest link" });
      setChildren(figure, image, createElement("figcaption", caption));
      const download = `${collectionName}-guest-link.png`;
      setChildren(
        qrActions,
        createElement("a.button", { href: dataUrl, download }, "Save QR code"),
        renderButton("Print", () => print()),
      );
    } catch (error) {
      setChildren(figure, renderError(error, loadQrCode));
    }
  };
  const content = [
    renderLoopbackWarning(),
    renderWithHint(renderCopyField("Link", link), "Copy or save it now. It is shown only once."),
    figure,
  ];
  openInfoDialog("Guest link", content, qrActions);
  loadQrCode();
}

function renderLoopbackWarning() {
  if (!LOOPBACK_HOST_PATTERN.test(location.hostname)) return null;
  const warning =
    `Guests cannot open a link to ${location.host}, because that address works only on this ` +
    "computer. Open the console at the server's public address and create the link there.";
  return createElement("p.notice", { role: "alert" }, warning);
}
