/** Names for the types in schema.ts, which is generated from the server's OpenAPI document. */

import type { components } from "./schema.js";

type Schemas = components["schemas"];

export type Id = string | number;
export type ItemList = Schemas["ItemList"];
export type ListedItem = Schemas["ListedItem"];
export type ListOptions = Omit<Schemas["BasketRequest"], "item_ids">;
export type RecommendOptions = Schemas["VisitorRequest"];
export type Section = Schemas["SectionRequest"];
export type PageOptions = Omit<Schemas["PageRequest"], "sections">;
export type Interaction = Schemas["EventBody"];
export type EventReceipt = Schemas["EventReceipt"];
export type IssuedToken = Schemas["IssuedToken"];
export type FieldError = Schemas["FieldError"];
