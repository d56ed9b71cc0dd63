// Searches by a selfie with the `find` key of a guest link: /find#key=KEY&collection=NAME.
// Browsers never send a URL's fragment, so the key stays out of access logs and referrers.

const PAGE_SIZE = 1000;
// Links are renewed this long before they expire, or after half their lifetime if that is later.
const RENEWAL_MARGIN_MS = 60_000;

const LINK_ENDED = "This link is no longer valid. Ask the photographer for a new one.";
const RETRY_LATER = "Many people are searching right now. Try again in a moment.";
const MESSAGES_BY_CODE = {
  no_face: "No face was found in that photo. Try one in which you look at the camera.",
  low_quality_face:
    "The face is too dark, blurred or small. Try again in better light, closer to the camera.",
  ambiguous_face: "That photo shows several people. Try one of you alone.",
};
const MESSAGES_BY_STATUS = {
  401: LINK_ENDED,
  403: LINK_ENDED,
  404: LINK_ENDED,
  413: "That file is too large. Try another photo.",
  422: "That file cannot be read as a photo. Try another one.",
  429: RETRY_LATER,
};

/** An error whose message is written for guests. */
export class GuestError extends Error {}

export function createDownloadError({ status }) {
  const hasLinkEnded = MESSAGES_BY_STATUS[status] === LINK_ENDED;
  return new GuestError(hasLinkEnded ? LINK_ENDED : "The download failed. Try again in a moment.");
}

/** Returns `{key, collection}` from the URL's fragment, after checking the key with the server. */
export async function openGuestLink() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const key = parameters.get("key");
  const collection = parameters.get("collection");
  if (!collection || !/^[!-~]+$/.test(key ?? "")) {
    throw new GuestError("This link is incomplete. Scan the code again, or copy the whole link.");
  }
  // A valid `find` key gets 403 here, which does not count against its rate limit.
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch("/v1/keys/current", { headers }).catch(() => null);
  if (response?.status === 401) throw new GuestError(LINK_ENDED);
  return { key, collection };
}

/** Returns `{photos, renewAt}`: one result per photo, and when their links must be renewed. */
export async function searchBySelfie({ key, collection }, selfie) {
  const photos = [];
  let cursor = "";
  let response;
  while (cursor !== null) {
    const body = new FormData();
    body.append("examples", selfie, "selfie");
    body.append("k", PAGE_SIZE);
    body.append("one_per_photo", true);
    if (cursor) body.append("cursor", cursor);
    const path = `/v1/collections/${encodeURIComponent(collection)}/search`;
    response = await sendRequest(key, path, { method: "POST", body });
    const page = await response.json();
    photos.push(...page.results.filter((result) => result.thumbnail_url));
    cursor = page.next_cursor;
  }
  return { photos, renewAt: photos.length ? computeRenewalTime(photos[0], response) : Infinity };
}

/** Measures the links' lifetime on the server's clock, since the phone's may differ. */
function computeRenewalTime(photo, response) {
  const expiresMs = 1000 * new URL(photo.thumbnail_url, location).searchParams.get("expires");
  const lifetimeMs = expiresMs - Date.parse(response.headers.get("Date"));
  return Date.now() + Math.max(lifetimeMs - RENEWAL_MARGIN_MS, lifetimeMs / 2);
}

async function sendRequest(key, path, options = {}) {
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new GuestError("The server cannot be reached. Check your connection and try again.");
  });
  if (response.ok) return response;
  const { code } = await response.json().catch(() => ({}));
  const fallback = "The search failed. Try again in a moment.";
  throw new GuestError(MESSAGES_BY_CODE[code] ?? MESSAGES_BY_STATUS[response.status] ?? fallback);
}
