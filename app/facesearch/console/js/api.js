// HTTP client for the public REST API, and storage of the API key for the browser tab's lifetime.

import { formatProblem } from "./error-messages.js";

const API_KEY_STORAGE_KEY = "facesearch.key";
const MAX_RETRIES = 3;
const NETWORK_ERROR_MESSAGE = "The server cannot be reached. Check the connection and try again.";

export const apiKeyStorage = {
  get: () => sessionStorage.getItem(API_KEY_STORAGE_KEY),
  set: (key) => sessionStorage.setItem(API_KEY_STORAGE_KEY, key),
  clear: () => sessionStorage.removeItem(API_KEY_STORAGE_KEY),
};

/** A failed request. `problem` is the RFC 9457 error body. */
export class ApiError extends Error {
  constructor(problem) {
    super(formatProblem(problem));
    this.problem = problem;
  }
}

/** Returns a client for the routes under `basePath`. A body other than FormData is sent as JSON. */
export function createApiClient(basePath) {
  const bindMethod = (method) => (path, body, signal) =>
    sendRequest(method, basePath + path, body, signal);
  return {
    get: (path, query = {}) =>
      sendRequest("GET", `${basePath}${path}?${new URLSearchParams(query)}`),
    post: bindMethod("POST"),
    put: bindMethod("PUT"),
    patch: bindMethod("PATCH"),
    delete: bindMethod("DELETE"),
  };
}

export const rootApi = createApiClient("/v1");

/** Encodes `fields`: an array repeats its field, a plain object becomes JSON, null is omitted. */
export function createFormData(fields) {
  const formData = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) {
      formData.append(name, value.constructor === Object ? JSON.stringify(value) : value);
    }
  }
  return formData;
}

async function sendRequest(method, url, body, signal) {
  let response = await fetchWithApiKey(method, url, body, signal);
  // The server responds 429 before it does any work, so every method is safe to retry.
  for (let retryCount = 0; response.status === 429 && retryCount < MAX_RETRIES; retryCount++) {
    await sleep(1000 * response.headers.get("Retry-After"));
    response = await fetchWithApiKey(method, url, body, signal);
  }
  if (response.ok) return response.status === 204 ? null : response.json();
  const error = new ApiError(await parseErrorBody(response));
  if (response.status === 401) dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

async function fetchWithApiKey(method, url, body, signal) {
  const headers = { Authorization: `Bearer ${apiKeyStorage.get()}` };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  try {
    return await fetch(url, { method, headers, body, signal });
  } catch {
    signal?.throwIfAborted();
    throw new ApiError({ code: "unreachable", detail: NETWORK_ERROR_MESSAGE });
  }
}

async function parseErrorBody(response) {
  if (response.headers.get("Content-Type") === "application/problem+json") return response.json();
  // A reverse proxy's error page has an unknown format.
  return { status: response.status, detail: `The server answered ${response.status}.` };
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
