// Navigation, sign-in and actions. The server renders every page, with all values escaped.
//
// Attributes that a page can use:
//   data-refresh     reload the page periodically
//   data-subject     scroll to the top when this value changes
//   data-focus       after a reload, restore the focus to the element with the same value
//   data-autofocus   focus this element after navigation
//   data-action      the URL that a button or a form sends to, with data-method (default POST) and data-confirm
//   data-next-hash   the page to show after a button's action succeeds
//   data-navigate    the page that a form opens, with its fields as the query

import { FORM_READERS } from "./forms.js";
import { $, Region, clearMessages, getKey, removeKey, sendRequest, setMessage, setText, storeKey } from "./requests.js";
import { closeSearch } from "./search.js";

const REFRESH_MS = 10_000;
const ACTION_TIMEOUT_MS = 120_000; // a promotion loads the version first
const main = $("main");
const tabs = [...document.querySelectorAll("#top nav a")];
const page = new Region("page");
let sessionController = new AbortController();
let shown = { html: "", subject: "", hasEditedForm: false };

function parseLocation() {
  const [, name, query] = location.hash.match(/^([^?]*)\??(.*)$/);
  return { tab: tabs.find((link) => link.hash === name) ?? tabs[0], query };
}

/** Load the page of the current URL. `key` is a key that is stored only if the server accepts it. */
async function loadPage({ key, isRefresh = false } = {}) {
  const { tab, query } = parseLocation();
  const signal = page.cancel();
  const focusName = document.activeElement.dataset.focus;
  if (!isRefresh) {
    for (const link of tabs) link.ariaCurrent = link === tab ? "page" : null;
    document.title = `${tab.textContent} · kgserve`;
    closeSearch();
    page.invalidate(main);
  }
  const retry = () => loadPage({ key, isRefresh });
  const html = await page.fetchHtml(main, `console/pages/${tab.hash.slice(1)}?${query}`, { signal, key, retry });
  if (html === null) return;
  if (key) storeKey(key);
  $("#sign-in").hidden = true;
  $("#sign-out").hidden = !getKey();
  if (isRefresh) updatePage(html);
  else showPage(html, tab, focusName);
  if ($("[data-refresh]")) page.schedule(refreshPage, REFRESH_MS);
}

function showPage(html, tab, focusName) {
  main.innerHTML = html;
  const subject = tab.hash + ($("[data-subject]")?.dataset.subject ?? "");
  const hasNewSubject = subject !== shown.subject;
  shown = { html, subject, hasEditedForm: false };
  if (hasNewSubject) scrollTo(0, 0);
  if ($("[data-autofocus]")) {
    $("[data-autofocus]").focus();
  } else if (!restoreFocus(focusName) && document.activeElement === document.body) {
    Object.assign($("main h1"), { tabIndex: -1 }).focus({ preventScroll: true });
  }
}

/** Show a periodic reload, unless that would discard the operator's input or selection. */
function updatePage(html) {
  const isInUse = shown.hasEditedForm || $("main form:focus-within") || !getSelection().isCollapsed;
  if (main.hasChildNodes() && (html === shown.html || isInUse)) return;
  const { focus: focusName } = document.activeElement.dataset;
  const openStates = [...main.querySelectorAll("details")].map((details) => details.open);
  main.innerHTML = shown.html = html;
  main.querySelectorAll("details").forEach((details, index) => (details.open = openStates[index]));
  restoreFocus(focusName);
}

function refreshPage() {
  if (document.hidden) page.schedule(refreshPage, 1_000);
  else loadPage({ isRefresh: true });
}

function restoreFocus(focusName) {
  const element = focusName && $(`main [data-focus="${CSS.escape(focusName)}"]`);
  element?.focus({ preventScroll: true });
  return Boolean(element);
}

function showSignIn(message) {
  page.cancel();
  closeSearch();
  clearMessages();
  main.replaceChildren();
  shown = { html: "", subject: "", hasEditedForm: false };
  setText($("#auth-error"), message);
  $("#sign-out").hidden = !getKey();
  $("#sign-in").hidden = false;
  $("#sign-in input").focus();
}

/** `key` is set if it was just typed, in which case its rejection does not end the current session. */
function handleAuthError({ status, key }) {
  const hadKey = Boolean(key || getKey());
  if (status === 403 && key && !getKey()) storeKey(key);
  if (status === 401 && !key) removeKey();
  showSignIn(status === 403 ? "This page needs an admin key." : hadKey ? "That key is unknown or revoked." : "");
}

function signOut() {
  sessionController.abort();
  sessionController = new AbortController();
  removeKey();
  history.replaceState(null, "", tabs[0].hash);
  for (const link of tabs) link.ariaCurrent = null;
  document.title = "kgserve";
  showSignIn("");
}

/** Send the request of a button or a form, then show the resulting state whether or not it succeeded. */
async function runAction(element, button, { body, confirmation = element.dataset.confirm, nextHash = element.dataset.nextHash } = {}) {
  if (confirmation && !confirm(confirmation)) return;
  const { signal } = sessionController;
  const { action, method = "POST" } = element.dataset;
  const startHash = location.hash;
  button.disabled = true;
  setMessage("action", "");
  try {
    await sendRequest(action, { source: "action", signal, method, body: JSON.stringify(body), timeoutMs: ACTION_TIMEOUT_MS });
    setMessage("action", "");
    if (nextHash && location.hash === startHash) history.replaceState(null, "", nextHash);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401 || error.status === 403) return handleAuthError({ status: error.status });
    setMessage("action", error.status ? error.message : "The server did not confirm the action. Check the page before you repeat it.");
    if (body) return; // keep the form's input
  } finally {
    button.disabled = false;
  }
  loadPage();
}

function navigate() {
  clearMessages();
  loadPage();
}

addEventListener("hashchange", navigate);
addEventListener("autherror", ({ detail }) => handleAuthError(detail));

main.addEventListener("input", ({ target }) => {
  if (target.form) shown.hasEditedForm = true;
});

addEventListener("click", (event) => {
  const { target } = event;
  const button = target.closest("button[data-action]");
  // The second click of a double click would land on whatever the first one put under the pointer.
  if (event.detail > 1 && target.closest(".icon-button, button[data-action]")) event.preventDefault();
  else if (button) runAction(button, button);
  else if (target.id === "sign-out") signOut();
  // A link to the current URL fires no hashchange event.
  else if (target.closest("a")?.href === location.href) navigate();
});

addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.id === "sign-in") {
    const key = form.elements.key.value.trim();
    form.reset();
    loadPage({ key });
  } else if (form.dataset.navigate) {
    history.pushState(null, "", `${form.dataset.navigate}?${new URLSearchParams(new FormData(form))}`);
    navigate();
  } else {
    const request = FORM_READERS[form.id](form.elements);
    if (form.reportValidity()) runAction(form, event.submitter, request);
  }
});

loadPage();
