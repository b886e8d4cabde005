// Throughput, lag, latency and live accuracy, each as a value above a sparkline.

import { createAxis, createGradientFill, createTimeChart, formatTime } from "../chart.js";
import { formatCompact, formatCount, formatDuration, formatPercent, h, setChildren } from "../dom.js";
import { registerPanel, workerState } from "../state.js";

const HISTORY_SECONDS = 300;

const INDICATORS = [
  {
    key: "rate",
    title: "Throughput",
    colour: "#5b6cf5",
    format: formatCount,
    formatTick: formatCompact,
    formatUnit: () => "events a second",
  },
  {
    key: "lag",
    title: "Lag",
    colour: "#f59e0b",
    format: formatCount,
    formatTick: formatCompact,
    minUpperBound: 10,
    formatUnit: () => "waiting",
  },
  {
    key: "latency",
    title: "Latency",
    colour: "#38a8f0",
    format: formatDuration,
    formatTick: (seconds) => `${seconds} s`,
    formatUnit: () => "from event to feed",
  },
  {
    key: "accuracy",
    title: "Live accuracy",
    colour: "#14b8a6",
    format: (fraction) => formatPercent(fraction, 1),
    formatTick: (fraction) => formatPercent(fraction),
    upperBound: 1,
    formatUnit: ({ scored }) =>
      scored ? `of the last ${formatCount(scored)} labels` : "needs labels that follow a prediction",
  },
];

INDICATORS.forEach(({ key, title, colour, format, formatTick, formatUnit, minUpperBound = 1, upperBound }, order) =>
  registerPanel({
    page: "overview",
    id: key,
    title,
    order,
    span: 3,
    mount(body, { card, toolbar, onSample, signal }) {
      const value = h("div", { class: "value" });
      const sparkline = h("div", { class: "sparkline" });
      let samples = [];
      card.classList.add("indicator");
      setChildren(body, value, sparkline);

      function renderValue(index) {
        const sample = samples.at(index ?? -1) ?? {};
        setChildren(
          value,
          h("b", null, sample[key] == null ? "–" : format(sample[key])),
          h("span", null, formatUnit(sample)),
        );
        setChildren(toolbar, index != null && sample.time != null && formatTime(sample.time));
      }

      const chart = createTimeChart(sparkline, {
        series: [{ stroke: colour, fill: createGradientFill(colour) }],
        axes: [{ show: false }, createAxis(formatTick, { side: 1, size: 40, space: 22, gap: 4 })],
        range: (_, max) => [0, upperBound ?? Math.max(1.15 * max, minUpperBound)],
        padding: [8, 0, 6, 0],
        onHover: renderValue,
        signal,
      });
      onSample(() => {
        samples = workerState.samples.slice(-HISTORY_SECONDS);
        chart.setData([samples.map((sample) => sample.time), samples.map((sample) => sample[key])]);
        renderValue(chart.cursor.idx);
      });
    },
  }),
);
