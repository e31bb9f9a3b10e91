import { type ClientOptions, type RequestOptions, Transport } from "./transport.js";
import type {
  EventReceipt,
  Id,
  Interaction,
  IssuedToken,
  ItemList,
  ListOptions,
  PageOptions,
  RecommendOptions,
  Section,
} from "./types.js";

/** With a token, `user_id` defaults to the token's user, and every list needs a `placement`. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ClientOptions) {
    this.#transport = new Transport(options);
  }

  /** Return one list for each section, with no product twice. */
  async recommendPage(sections: Section[], options: PageOptions = {}): Promise<ItemList[]> {
    const body = { ...options, sections };
    return (await this.sendRequest<{ sections: ItemList[] }>("POST", "/pages", { body })).sections;
  }

  /** Return the list of a user, of a visitor's `history`, or of both. */
  recommend(options: RecommendOptions = {}): Promise<ItemList> {
    return this.sendRequest("POST", "/recommendations", { body: { history: [], ...options } });
  }

  /** Return substitutes for an item. */
  similar(itemId: Id, options: ListOptions = {}): Promise<ItemList> {
    return this.sendRequest("GET", `/items/${encodeURIComponent(itemId)}/similar`, { query: options });
  }

  /** Return the items that are frequently bought together with a basket. */
  together(itemIds: Id[], options: ListOptions = {}): Promise<ItemList> {
    return this.sendRequest("POST", "/baskets/recommendations", { body: { ...options, item_ids: itemIds } });
  }

  /** Return the user's purchases, by repurchase score. */
  async again({ user_id, ...query }: ListOptions = {}): Promise<ItemList> {
    const userId = user_id ?? (await this.#transport.getTokenUser());
    if (userId === undefined) throw new TypeError("user_id is required without a token.");
    return this.sendRequest("GET", `/users/${encodeURIComponent(userId)}/again`, { query });
  }

  /** Return the items with the most users in the last hours. */
  trending(options: ListOptions = {}): Promise<ItemList> {
    return this.sendRequest("GET", "/trending", { query: options });
  }

  /** Return the newest items. */
  latest(options: ListOptions = {}): Promise<ItemList> {
    return this.sendRequest("GET", "/latest", { query: options });
  }

  /** Store events atomically. A retry never stores one twice. */
  async record(events: Interaction | Interaction[]): Promise<EventReceipt> {
    const tokenUser = await this.#transport.getTokenUser();
    const body = [events]
      .flat()
      .map((event) => ensureDeduplicationKey({ ...event, user_id: event.user_id ?? tokenUser }));
    return this.sendRequest("POST", "/interactions", { body, keepalive: true });
  }

  /** Create a browser token. It needs a write key, so call it on a server. */
  createToken(userId: Id, ttlSeconds?: number): Promise<IssuedToken> {
    return this.sendRequest("POST", "/tokens", { body: { user_id: userId, ttl_seconds: ttlSeconds } });
  }

  /** Call any other route. The exported type `paths` describes them all. */
  sendRequest<Result>(method: string, path: string, options: RequestOptions = {}): Promise<Result> {
    return this.#transport.sendRequest(method, path, options);
  }
}

/** An event with an `order_id` or a `timestamp` is deduplicated by content, and needs no `event_id`. */
function ensureDeduplicationKey(event: Interaction): Interaction {
  if ((event.event_id ?? event.order_id ?? event.timestamp ?? null) !== null) return event;
  // crypto.randomUUID is missing on pages without TLS.
  return { ...event, event_id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
}
