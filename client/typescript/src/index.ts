export { Client } from "./client.js";
export type { components, paths } from "./schema.js";
export { type ClientOptions, KgserveError, RefusedError, UnavailableError } from "./transport.js";
export type * from "./types.js";
