import { Client } from "kgserve-client";

const fetchJson = async (path, method) => (await fetch(path, { method })).json();
const kgserve = new Client({
  url: (await fetchJson("config")).url,
  token: async () => (await fetchJson("token", "POST")).token,
});
const basket = new Set(JSON.parse(localStorage.basket ?? "[]"));
let navigationCount = 0;

// A real shop reads products from its own catalogue. This one remembers those that lists have returned.
const products = new Map(JSON.parse(localStorage.products ?? "[]"));

async function renderHomePage() {
  const sections = await renderSections({
    "Picked for you": { placement: "for-you" },
    "Popular now": { placement: "because-you-viewed" }, // popular items until there is a history
    Trending: { placement: "trending" },
    "New in": { placement: "new-in" },
  });
  return [createElement("h1", "Gear for your next trip"), ...sections];
}

async function renderProductPage(itemId, requestId) {
  await kgserve.record({ item_id: itemId, type: requestId ? "click" : "view", request_id: requestId });
  const product = renderProduct("product", itemId);
  product.querySelector("button").onclick = () => {
    basket.add(itemId);
    location.hash = "basket";
  };
  const sections = await renderSections({
    "Similar products": { placement: "similar", item_id: itemId },
    "Often bought with this": { placement: "goes-with", item_id: itemId },
  });
  return [product, ...sections];
}

async function renderBasketPage() {
  const lines = [...basket].map((itemId) => {
    const line = renderProduct("basket-line", itemId);
    line.querySelector("a").href = `#${new URLSearchParams({ product: itemId })}`;
    line.querySelector("button").onclick = () => basket.delete(itemId) && showPage();
    return line;
  });
  const sections = await renderSections({
    "Complete your kit": { placement: "goes-with", item_ids: [...basket] },
    "Picked for you": { placement: "for-you", item_ids: [...basket] },
  });
  return [createElement("h1", basket.size ? "Your basket" : "Your basket is empty"), ...lines, ...sections];
}

/** Request all sections in one call, so that no product appears twice. */
async function renderSections(sectionsByHeading) {
  const lists = await kgserve.recommendPage(Object.values(sectionsByHeading));
  return Object.keys(sectionsByHeading).map((heading, index) => {
    const { items, item_title, request_id, placement } = lists[index];
    const section = cloneTemplate("section");
    section.id = placement;
    section.querySelector("h2").textContent = item_title ? `Because you viewed ${item_title}` : heading;
    for (const { item_id, title, fields } of items) {
      products.set(item_id, { title, ...fields });
      const card = renderProduct("card", item_id);
      card.href = `#${new URLSearchParams({ product: item_id, from: request_id })}`;
      section.querySelector(".cards").append(card);
    }
    return section;
  });
}

function renderProduct(templateId, itemId) {
  const { title, price, category, colour } = products.get(itemId) ?? {};
  const element = cloneTemplate(templateId);
  element.dataset.colour = colour ?? "";
  element.querySelector(".title").textContent = title ?? itemId;
  element.querySelector(".price").textContent = price ? `£${price.toFixed(2)}` : "";
  element.querySelector(".picture")?.append(String(category ?? ""));
  return element;
}

function cloneTemplate(id) {
  return document.querySelector(`template#${id}`).content.firstElementChild.cloneNode(true);
}

function createElement(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

function renderPage() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (parameters.has("product")) return renderProductPage(parameters.get("product"), parameters.get("from"));
  return parameters.has("basket") ? renderBasketPage() : renderHomePage();
}

async function showPage() {
  const navigation = ++navigationCount;
  const elements = await renderPage().catch((error) => [createElement("p", error.message)]);
  localStorage.basket = JSON.stringify([...basket]);
  localStorage.products = JSON.stringify([...products]);
  if (navigation !== navigationCount) return;
  document.querySelector("#basket-count").textContent = basket.size;
  document.querySelector("main").replaceChildren(...elements);
  scrollTo(0, 0);
}

addEventListener("hashchange", showPage);
showPage();
