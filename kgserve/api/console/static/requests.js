// Requests to the server, the session's API key, and the message bar that reports slow and failed requests.

const API_KEY_STORAGE_KEY = "kgserve-key";
const SLOW_REQUEST_MS = 2_000;
const DEFAULT_TIMEOUT_MS = 8_000;
const STALE_CONTENT_MS = 500;
const RETRY_MS = 2_000;
const messagesBySource = new Map();

export const $ = (selector) => document.querySelector(selector);
export const getKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY);
export const storeKey = (key) => sessionStorage.setItem(API_KEY_STORAGE_KEY, key);
export const removeKey = () => sessionStorage.removeItem(API_KEY_STORAGE_KEY);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

/** Show `message` until `source` replaces it. An empty message removes that of `source`. */
export function setMessage(source, message) {
  messagesBySource.set(source, message);
  setText($("#error"), [...new Set(messagesBySource.values())].join(" ").trim());
}

export function clearMessages() {
  messagesBySource.clear();
  setText($("#error"), "");
}

/** Return the response's text. The error of a failed request has a `status` if the server responded. */
export async function sendRequest(path, { source, signal, key = getKey(), timeoutMs = DEFAULT_TIMEOUT_MS, ...options }) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const reportDelay = () => messagesBySource.get(source) || setMessage(source, "The server is slow to respond.");
  const timer = setTimeout(reportDelay, SLOW_REQUEST_MS);
  let response, text;
  try {
    response = await fetch(path, { headers, signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]), ...options });
    text = await response.text();
  } catch {
    throw new Error("The server did not respond. Check that it is running.");
  } finally {
    clearTimeout(timer);
  }
  signal.throwIfAborted();
  const mediaType = response.headers.get("Content-Type") ?? "";
  // The console's own "Not found" pages have a Content-Security-Policy, unlike a proxy's.
  const isPage = response.status === 404 && response.headers.has("Content-Security-Policy");
  if (response.ok || isPage) return text;
  const message = mediaType.includes("problem+json") ? JSON.parse(text).detail : `The server returned status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** An element that shows the response of its latest request, and never that of an earlier one. */
export class Region {
  #source;
  #controller = new AbortController();
  #timer;

  constructor(source) {
    this.#source = source;
  }

  /** Drop the pending request and any scheduled retry. */
  cancel() {
    this.#controller.abort();
    this.#controller = new AbortController();
    clearTimeout(this.#timer);
    return this.#controller.signal;
  }

  schedule(callback, delayMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(callback, delayMs);
  }

  /** Disable the outdated content of `element` at once, and remove it unless a response replaces it soon. */
  invalidate(element) {
    element.inert = true;
    this.schedule(() => element.replaceChildren(), STALE_CONTENT_MS);
  }

  /** Return the HTML at `path`, or null if the request failed or was superseded. An outage schedules `retry`. */
  async fetchHtml(element, path, { signal, key, retry }) {
    try {
      const html = await sendRequest(path, { source: this.#source, signal, key });
      clearTimeout(this.#timer);
      setMessage(this.#source, "");
      element.inert = false;
      return html;
    } catch (error) {
      if (signal.aborted) return null;
      element.replaceChildren();
      element.inert = false;
      const isAuthError = error.status === 401 || error.status === 403;
      setMessage(this.#source, isAuthError ? "" : error.message);
      if (isAuthError) dispatchEvent(new CustomEvent("autherror", { detail: { status: error.status, key } }));
      else if (!(error.status < 500)) this.schedule(retry, RETRY_MS);
      return null;
    }
  }
}
