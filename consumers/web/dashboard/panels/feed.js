// The scrolling feed. It shows a sample of each window, since a window can have thousands of records.

import { iterateWindows, postJson, sleep } from "../api.js";
import { formatPercent, h, renderChip, renderHint, renderNodeLink, setChildren } from "../dom.js";
import { registerPanel, workerState } from "../state.js";

const RECORDS_PER_WINDOW = 4;
const MAX_ROWS = 60;
const INITIAL_WINDOW_COUNT = 6;

function renderChange(record, findNamedNode) {
  if (record.deleted) return "removed";
  if (record.similar) {
    const [first] = record.similar;
    return [
      "closest peer",
      renderNodeLink(findNamedNode(first.node)),
      h("span", { class: "end" }, first.score.toFixed(2)),
    ];
  }
  const hasLabelChanged = record.previous != null && record.previous !== record.label;
  return [
    hasLabelChanged && [h("s", null, record.previous), "→"],
    renderChip(record.label),
    record.previous == null && record.label != null && "new",
    h("span", { class: "end" }, record.given ? "given" : record.label != null && formatPercent(record.confidence)),
  ];
}

async function followFeed(feed, list, signal) {
  const empty = renderHint(
    feed === "classes" ? "No class has changed lately." : "No list of peers has changed lately.",
  );
  const after = Math.max(workerState.status.stats.windows - INITIAL_WINDOW_COUNT, 0);
  setChildren(list, empty);
  let previousTime = performance.now();
  for await (const records of iterateWindows({ feed, sample: RECORDS_PER_WINDOW, after }, signal)) {
    // Rows are spread over the wait for the next window, unless that window has already arrived.
    const delaySeconds = Math.min((performance.now() - previousTime) / 1000, 0.4) / RECORDS_PER_WINDOW;
    if (records.length && !list.matches(":hover") && !document.hidden) {
      const node = records.flatMap((record) => [record.node, ...(record.similar ? [record.similar[0].node] : [])]);
      const names = await postJson("/names", { node }).catch(() => []);
      const findNamedNode = (key) => names.find((entry) => entry.node === key) ?? { node: key };
      for (const record of records) {
        if (signal.aborted) return;
        const row = h(
          "div",
          null,
          renderNodeLink(findNamedNode(record.node)),
          h("div", { class: "change" }, renderChange(record, findNamedNode)),
        );
        empty.remove();
        list.prepend(h("li", { "data-window": record.window }, row));
        list.children[MAX_ROWS]?.remove();
        await sleep(delaySeconds);
      }
    }
    previousTime = performance.now();
  }
}

registerPanel({
  page: "overview",
  id: "feed",
  title: "Live feed",
  order: 11,
  span: 4,
  mount(body, { toolbar, signal }) {
    const list = h("ol", { title: "A sample of each window. It pauses under the pointer." });
    let controller = new AbortController();

    function selectFeed(selectedFeed) {
      controller.abort();
      controller = new AbortController();
      const renderTab = ([feed, name]) =>
        h("button", { "aria-pressed": String(feed === selectedFeed), onclick: () => selectFeed(feed) }, name);
      setChildren(
        toolbar,
        h("div", { class: "tabs" }, Object.entries({ classes: "Classes", similar: "Peers" }).map(renderTab)),
      );
      followFeed(selectedFeed, list, controller.signal);
    }

    setChildren(body, list);
    signal.addEventListener("abort", () => controller.abort());
    selectFeed(workerState.status.classify.length ? "classes" : "similar");
  },
});
