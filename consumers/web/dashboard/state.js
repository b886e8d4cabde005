// The worker's latest status and samples, and the registry of panels.

import { fetchJson, sleep } from "./api.js";
import { h, renderHint, setChildren } from "./dom.js";

export const workerState = Object.assign(new EventTarget(), { status: null, samples: [] });
const panels = [];

/**
 * Register a panel for the page "overview" or "node". `span` is its width in twelfths, and `order` its sort key.
 * `mount(body, context)` fills it; see `mountPanel` for the context. A panel is omitted if `when(page)` is false.
 */
export function registerPanel(definition) {
  panels.push({ span: 12, order: 100, when: () => true, ...definition });
  panels.sort((a, b) => a.order - b.order);
}

export const mountPanels = (name, page) =>
  panels
    .filter((definition) => definition.page === name && definition.when(page))
    .map((definition) => mountPanel(definition, page));

function mountPanel({ id, title, span, mount }, page) {
  const body = h("div", { class: "body" });
  const toolbar = h("div", { class: "toolbar" });
  const errorContainer = h("div");
  const heading = title && h("div", { class: "heading" }, h("h2", null, title), toolbar);
  const card = h("section", { id, class: "card", style: { "--span": span } }, heading, errorContainer, body);

  async function runReportingErrors(callback) {
    try {
      await callback();
      setChildren(errorContainer);
      return true;
    } catch (error) {
      // Without an HTTP status the worker is unreachable, which the header shows.
      if (error.status) setChildren(errorContainer, renderHint(error.message));
      else console.error(error);
      return false;
    }
  }

  async function runPeriodically(callback, seconds, requiresNewWindow) {
    for (let renderedWindow; !page.signal.aborted;) {
      const startTime = performance.now();
      const window = workerState.status.stats.windows;
      if (!document.hidden && !(requiresNewWindow && renderedWindow === window) && (await runReportingErrors(callback)))
        renderedWindow = window;
      // Back off to ten times the query's duration, which limits the load on a large network.
      await sleep(Math.max(seconds, (performance.now() - startTime) / 100));
    }
  }

  const context = {
    ...page,
    card,
    toolbar,
    /** Run `callback` now, and at an interval of `seconds` while the page is open. */
    poll: (seconds, callback) => runPeriodically(callback, seconds, false),
    /** Like `poll`, but only after a new window. */
    onWindow: (seconds, callback) => runPeriodically(callback, seconds, true),
    /** Run `callback` now, and whenever `workerState.samples` has grown. */
    onSample(callback) {
      workerState.addEventListener("sample", callback, { signal: page.signal });
      callback();
    },
  };
  // When the microtask runs, the card is in the DOM and has a size.
  queueMicrotask(() => runReportingErrors(() => mount(body, context)));
  return card;
}

export async function refreshWorkerState() {
  const lastSampleTime = workerState.samples.at(-1)?.time ?? 0;
  const [status, samples] = await Promise.all([
    fetchJson("/status"),
    fetchJson("/timeline", { after: lastSampleTime }),
  ]);
  // A restarting worker has no stats yet, and mounted panels still read them.
  workerState.status = { ...status, stats: status.stats ?? workerState.status?.stats };
  workerState.samples = [...workerState.samples, ...samples].slice(-1000);
  if (samples.length) workerState.dispatchEvent(new Event("sample"));
}
