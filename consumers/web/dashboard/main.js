// The entry point: routing, the header and the polling loop.

import { fetchJson, isSignedIn, signIn, signOut, sleep } from "./api.js";
import { formatCompact, formatCount, getClassColour, h, renderHint, setChildren, sumValues } from "./dom.js";
import { mountPanels, refreshWorkerState, workerState } from "./state.js";
import "./panels.js";
import "./search.js";
import { renderEmptyPage, renderSignInPage, renderStartupPage } from "./placeholders.js";

const [page, state, totals, notice] = ["page", "state", "totals", "notice"].map((id) => document.getElementById(id));
let currentPage = { name: null, controller: new AbortController() };

async function showPage(name, build) {
  if (currentPage.name === name) return;
  currentPage.controller.abort();
  currentPage = { name, controller: new AbortController() };
  const { signal } = currentPage.controller;
  const content = await build(signal);
  if (signal.aborted) return;
  setChildren(page, typeof content === "function" ? content() : content);
  scrollTo(0, 0);
}

async function loadNodePage(encodedKey, signal) {
  try {
    const node = await fetchJson("/node", { node: decodeURIComponent(encodedKey), neighbours: 28 });
    document.title = `${node.name ?? node.node} · hinstream`;
    return () => mountPanels("node", { node, signal });
  } catch (error) {
    return h("section", { class: "card welcome" }, h("h1", null, "Cannot show this node"), renderHint(error.message));
  }
}

function routeToPage() {
  const { stats, working, not_ready: notReady } = workerState.status ?? {};
  const hasNodes = stats && sumValues(stats.nodes) > 0;
  if (!stats || (!hasNodes && (working || notReady))) return showPage("starting", renderStartupPage);
  if (!hasNodes) return showPage("empty", renderEmptyPage);
  const [, node] = location.hash.match(/^#\/node\/(.+)$/) ?? [];
  if (node) return showPage(location.hash, (signal) => loadNodePage(node, signal));
  document.title = "hinstream";
  return showPage("overview", (signal) => () => mountPanels("overview", { signal }));
}

function renderHeader() {
  const { stats, not_ready: notReady, event_time: time, notice: message, warnings } = workerState.status;
  const renderTotal = (value, name, title) => h("span", { title }, h("b", null, value), ` ${name}`);
  const renderCount = (number, name) => renderTotal(formatCompact(number), name, formatCount(number));
  setChildren(
    totals,
    stats && [
      renderCount(sumValues(stats.nodes), "nodes"),
      renderCount(sumValues(stats.edges), "edges"),
      renderCount(stats.labels, "labels"),
    ],
    time && renderTotal(time.slice(0, 16).replace("T00:00", "").replace("T", " "), "event time", time),
  );
  setState(notReady ? "waiting" : "live", notReady ?? `Live · window ${formatCount(stats.windows)}`);
  const waiting = Object.entries(stats?.waiting ?? {}).filter(() => stats.windows);
  const problems = [...warnings, ...waiting.map(([path, cause]) => `${path} is waiting: ${cause}.`)];
  const noticeText = [message, ...problems].join(" ").trim();
  // Rewriting unchanged text would clear the user's selection.
  if (notice.textContent !== noticeText) notice.textContent = noticeText;
  notice.className = problems.length ? "error" : "";
  notice.hidden = !notice.textContent;
}

function setState(kind, message) {
  state.className = kind;
  state.textContent = message;
}

/** Remove a sign-in code from the address bar, and exchange it for a session key. */
async function redeemSignInLink() {
  const [, code] = location.hash.match(/^#sign-in=([\w-]+)$/) ?? [];
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  // A used or expired code keeps an earlier session; without one, the sign-in form follows.
  await signIn(code).catch(() => {});
}

const signOutLink = document.getElementById("sign-out");
signOutLink.addEventListener("click", signOut);
addEventListener("hashchange", () => redeemSignInLink().then(() => workerState.status && routeToPage()));
await redeemSignInLink();
for (;;) {
  try {
    await refreshWorkerState();
    // The largest classes get the palette's first colours.
    for (const sizes of Object.values(workerState.samples.at(-1)?.classes ?? {}))
      Object.keys(sizes).forEach(getClassColour);
    signOutLink.hidden = !isSignedIn();
    renderHeader();
    routeToPage();
  } catch (error) {
    setState("disconnected", error.status === 401 ? "Locked" : "The worker does not respond");
    if (error.status === 401) showPage("token", renderSignInPage);
  }
  await sleep(1);
}
