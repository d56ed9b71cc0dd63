// Renews the signed URL of an image that fails to load, typically because the URL has expired.

const RESOURCES_BY_KIND = {
  faces: { path: "/faces", urlField: "thumbnail_url" },
  previews: { path: "/images", urlField: "preview_url" },
};

/** Requests a new URL once for each failed `<img>`, until the user leaves the page. */
export function listenForExpiredUrls({ api, signal }) {
  const renewedImages = new WeakSet();
  const renewUrl = async ({ target: image }) => {
    const [, kind, id] = image.src?.match(/\/pictures\/(\w+)\/(\d+)\?/) ?? [];
    const resource = RESOURCES_BY_KIND[kind];
    if (!resource || renewedImages.has(image)) return;
    renewedImages.add(image);
    // A deleted face or photo keeps its placeholder.
    const body = await api.get(`${resource.path}/${id}`).catch(() => null);
    if (body?.[resource.urlField]) image.src = body[resource.urlField];
  };
  document.addEventListener("error", renewUrl, { capture: true, signal });
}
