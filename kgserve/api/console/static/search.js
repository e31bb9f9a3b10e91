// The search box of the Explore page: results while typing, Enter to open the first, arrow keys to choose.

import { $, Region, setMessage } from "./requests.js";

const DEBOUNCE_MS = 120;
const results = new Region("search");
const listResultLinks = () => [...document.querySelectorAll("#search-results li > a:first-child")];

export function closeSearch() {
  results.cancel();
  setMessage("search", "");
  $("#search-results")?.replaceChildren();
}

/** Show the matches of the current text. Returns false if the request failed or was superseded. */
async function runSearch(delayMs = 0) {
  const text = $("#search").value.trim();
  const element = $("#search-results");
  if (!text) return closeSearch();
  const signal = results.cancel();
  results.invalidate(element);
  await new Promise((resolve) => setTimeout(resolve, delayMs));
  if (signal.aborted) return false;
  const path = `console/pages/search?${$("search").dataset.query}&${new URLSearchParams({ text })}`;
  const html = await results.fetchHtml(element, path, { signal, retry: runSearch });
  if (html !== null) element.innerHTML = html;
  return html !== null;
}

/** Return the links for the current text, waiting for its results if those shown are outdated. */
async function getCurrentLinks() {
  const isCurrent = !$("#search-results").inert && listResultLinks().length > 0;
  return isCurrent || (await runSearch()) ? listResultLinks() : [];
}

addEventListener("input", ({ target }) => {
  if (target.id === "search") runSearch(DEBOUNCE_MS);
});

addEventListener("keydown", async (event) => {
  const { key, target } = event;
  if (!target.closest("search") || event.isComposing) return;
  if (key === "Enter" && target.id === "search") {
    (await getCurrentLinks())[0]?.click();
  } else if (key === "ArrowDown" || key === "ArrowUp") {
    event.preventDefault();
    const stops = [$("#search"), ...(await getCurrentLinks())];
    const index = stops.indexOf(document.activeElement.closest("li")?.firstElementChild ?? stops[0]);
    stops.at((index + (key === "ArrowDown" ? 1 : -1)) % stops.length).focus();
  } else if (key === "Escape") {
    closeSearch();
    $("#search").focus();
  }
});

addEventListener("click", ({ target }) => {
  if (!target.closest("search")) closeSearch();
});
