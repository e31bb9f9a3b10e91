/** HTTP requests with a credential, a timeout, retries and token renewal. */

import type { FieldError } from "./types.js";

const RETRYABLE_STATUSES = [429, 502, 503, 504];
const INITIAL_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5_000;
const MAX_KEEPALIVE_LENGTH = 16_000; // browsers allow 64 KiB, and a character takes up to 3 bytes

export interface ClientOptions {
  url: string;
  /** A browser token, or a function that fetches one. The function is called again when the token expires. */
  token?: string | (() => Promise<string>);
  /** An API key. Use it only on a server. */
  key?: string;
  /** For each attempt. The default is 10,000. */
  timeoutMs?: number;
  /** The number of attempts after the first. The default is 4. */
  retries?: number;
}

export interface RequestOptions {
  query?: object;
  body?: unknown;
  /** Complete the request even if the page is closed. */
  keepalive?: boolean;
}

export class KgserveError extends Error {}

/** The server returned a status that is not retried. */
export class RefusedError extends KgserveError {
  override name = "RefusedError";

  constructor(
    readonly status: number,
    readonly detail: string,
    readonly errors: FieldError[] = [],
    readonly requestId?: string,
  ) {
    super(`${status}: ${detail}`);
  }
}

/** Every attempt failed. A write may have been stored. */
export class UnavailableError extends KgserveError {
  override name = "UnavailableError";
}

export class Transport {
  readonly #options: ClientOptions;
  #token: Promise<string> | undefined;

  constructor(options: ClientOptions) {
    this.#options = options;
  }

  /** Return the user id in the token, or undefined for a client with a key. */
  async getTokenUser(): Promise<string | undefined> {
    const claims = (await this.#getToken())?.split(".")[1];
    if (!claims) return undefined;
    const bytes = Uint8Array.from(atob(claims.replaceAll("-", "+").replaceAll("_", "/")), (character) =>
      character.charCodeAt(0),
    );
    return JSON.parse(new TextDecoder().decode(bytes)).user_id;
  }

  async sendRequest<Result>(method: string, path: string, options: RequestOptions): Promise<Result> {
    const token = this.#getToken();
    try {
      return await this.#sendWithRetries(method, path, options, await token);
    } catch (error) {
      const isUnauthorized = error instanceof RefusedError && error.status === 401;
      if (!isUnauthorized || typeof this.#options.token !== "function") throw error;
      if (this.#token === token) this.#token = undefined; // concurrent requests share one renewal
      return this.#sendWithRetries(method, path, options, await this.#getToken());
    }
  }

  #getToken(): Promise<string> | string | undefined {
    const { token } = this.#options;
    if (typeof token !== "function") return token;
    this.#token ??= token().catch((error) => {
      this.#token = undefined;
      throw error;
    });
    return this.#token;
  }

  async #sendWithRetries<Result>(
    method: string,
    path: string,
    options: RequestOptions,
    token: string | undefined,
  ): Promise<Result> {
    const url = this.#options.url.replace(/\/$/, "") + path + formatQuery(options.query ?? {});
    const body = JSON.stringify(options.body);
    const credential = token ?? this.#options.key;
    const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
    if (credential) headers.set("Authorization", `Bearer ${credential.trim()}`);
    const keepalive = options.keepalive && body.length <= MAX_KEEPALIVE_LENGTH;
    const retries = this.#options.retries ?? 4;
    for (let attempt = 0; ; attempt++) {
      let delayMs = INITIAL_BACKOFF_MS * 2 ** attempt;
      try {
        const signal = AbortSignal.timeout(this.#options.timeoutMs ?? 10_000);
        const response = await fetch(url, { method, headers, body, keepalive, signal });
        if (response.ok) return await response.json();
        delayMs = Math.max(delayMs, Number(response.headers.get("Retry-After")) * 1000 || 0);
        throw await parseErrorResponse(response);
      } catch (error) {
        if (error instanceof RefusedError && !RETRYABLE_STATUSES.includes(error.status)) throw error;
        if (attempt >= retries) {
          throw new UnavailableError(`${method} request failed after ${retries} retries. ${error}`, {
            cause: error,
          });
        }
      }
      // Jitter prevents clients that failed simultaneously from retrying simultaneously.
      const jitter = 1 + Math.random() / 2;
      await new Promise((resolve) => setTimeout(resolve, Math.min(delayMs, MAX_BACKOFF_MS) * jitter));
    }
  }
}

function formatQuery(query: object): string {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) parameters.append(name, String(value));
  }
  return `${parameters}` && `?${parameters}`;
}

async function parseErrorResponse(response: Response): Promise<RefusedError> {
  const text = await response.text();
  if (response.headers.get("Content-Type") !== "application/problem+json") {
    return new RefusedError(response.status, response.statusText); // such as a proxy's error page
  }
  const problem = JSON.parse(text);
  return new RefusedError(response.status, problem.detail, problem.errors, problem.request_id);
}
