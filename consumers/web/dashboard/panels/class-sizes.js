// The node count of each class over time.

import { createAxis, createTimeChart, formatTime } from "../chart.js";
import { formatCompact, formatCount, getClassColour, h, renderCode, renderHint, setChildren } from "../dom.js";
import { registerPanel, workerState } from "../state.js";

registerPanel({
  page: "overview",
  id: "class-sizes",
  title: "Class sizes",
  order: 10,
  span: 8,
  mount(body, { toolbar, onSample, signal }) {
    const types = workerState.status.classify;
    if (!types.length)
      return setChildren(
        body,
        renderHint("No type is classified. Start the worker with ", renderCode("--classify TYPE"), "."),
      );
    const plot = h("div", { class: "plot" });
    const legend = h("ol", { class: "legend" });
    const typeSelect = h(
      "select",
      { "aria-label": "Type", onchange: renderChart },
      types.map((type) => h("option", null, type)),
    );
    const getSizes = (sample) => new Map(Object.entries(sample?.classes[typeSelect.value] ?? {}));
    let current = { key: null, names: [], chart: null, controller: new AbortController() };
    setChildren(toolbar, types.length > 1 ? typeSelect : `${types[0]} nodes, given and predicted`);
    setChildren(body, plot, legend);

    function renderLegend(index) {
      const sizes = getSizes(workerState.samples.at(index ?? -1));
      const renderEntry = ([name, size]) =>
        h(
          "li",
          { style: { "--c": getClassColour(name) }, title: name },
          h("span", null, name),
          h("b", null, formatCount(size)),
        );
      const ranked = current.names.map((name) => [name, sizes.get(name) ?? 0]).sort((a, b) => b[1] - a[1]);
      setChildren(
        legend,
        ranked.length ? ranked.map(renderEntry) : renderHint("Classes appear once some nodes have labels."),
      );
    }

    function renderChart() {
      const sizes = workerState.samples.map(getSizes);
      const names = [...(sizes.at(-1)?.keys() ?? [])].sort();
      const key = JSON.stringify(names);
      if (current.key !== key) {
        current.controller.abort();
        current = { key, names, controller: new AbortController() };
        current.chart = createTimeChart(plot, {
          series: names.map((name) => ({ stroke: getClassColour(name), width: 2 })),
          axes: [
            createAxis(formatTime, { grid: { show: false }, space: 100, size: 26 }),
            createAxis(formatCompact, { size: 44, space: 40 }),
          ],
          range: (_, max) => [0, Math.max(1.05 * max, 4)],
          padding: [8, 24, 0, 0],
          onHover: renderLegend,
          signal: current.controller.signal,
        });
      }
      const lines = names.map((name) => sizes.map((sample) => sample.get(name) ?? null));
      current.chart.setData([workerState.samples.map((sample) => sample.time), ...lines]);
      renderLegend(current.chart.cursor.idx);
    }

    signal.addEventListener("abort", () => current.controller.abort());
    onSample(renderChart);
  },
});
