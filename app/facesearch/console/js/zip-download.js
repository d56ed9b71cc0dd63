import { createElement } from "./dom.js";

let frameCount = 0;

/**
 * Downloads the pictures at the signed `urls` as one zip. A form submission lets the browser
 * stream it to disk, whereas `fetch` would hold it in memory.
 * If the request fails, `onProblem` is called with its RFC 9457 problem.
 */
export function downloadZip(urls, onProblem) {
  // An error would replace the page, so the target is a frame. Removing it cancels the request.
  const target = `zip-download-${++frameCount}`;
  const frame = createElement("iframe", { name: target, hidden: true });
  const inputs = urls.map((value) => createElement("input", { type: "hidden", name: "url", value }));
  const form = createElement("form", { method: "post", action: "/pictures/zip", target }, inputs);
  document.body.append(frame, form);
  // A download loads no document, so any but the initial one is an error.
  frame.addEventListener("load", () => {
    if (frame.contentDocument?.URL === "about:blank") return;
    onProblem(readProblem(frame));
    frame.remove();
  });
  form.submit();
  form.remove();
}

function readProblem(frame) {
  try {
    return JSON.parse(frame.contentDocument.querySelector("pre").textContent);
  } catch {
    // The browser's or a reverse proxy's error page has an unknown format.
    return { detail: "The download failed. Check the connection and try again." };
  }
}
