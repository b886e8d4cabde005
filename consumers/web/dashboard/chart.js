// Time charts, drawn by uPlot.

/* global uPlot */

export const getThemeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
export const formatTime = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");

export function createGradientFill(colour) {
  return ({ ctx, bbox }) => {
    const gradient = ctx.createLinearGradient(0, bbox.top || 0, 0, bbox.top + bbox.height || 1);
    gradient.addColorStop(0, `${colour}45`);
    gradient.addColorStop(1, `${colour}05`);
    return gradient;
  };
}

export function createAxis(format, overrides) {
  return {
    stroke: () => getThemeValue("--muted"),
    font: `11px ${getThemeValue("--font")}`,
    ticks: { show: false },
    grid: { stroke: () => getThemeValue("--line"), width: 1 },
    values: (_, values) => values.map(format),
    ...overrides,
  };
}

/** Return a chart that fills `container`. `onHover` receives the index under the pointer, or null. */
export function createTimeChart(container, { series, axes, range, padding, onHover, signal }) {
  const getSize = () => ({ width: container.clientWidth, height: container.clientHeight });
  const options = {
    ...getSize(),
    padding,
    axes,
    series: [{}, ...series.map((line) => ({ width: 1.75, points: { show: false }, ...line }))],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: { y: { range: (_, min, max) => range(min ?? 0, max ?? 0) } },
    hooks: { setCursor: [(chart) => onHover(chart.cursor.idx ?? null)] },
  };
  const chart = new uPlot(options, [[], ...series.map(() => [])], container);
  const resizeObserver = new ResizeObserver(() => chart.setSize(getSize()));
  resizeObserver.observe(container);
  signal.addEventListener("abort", () => {
    resizeObserver.disconnect();
    chart.destroy();
  });
  return chart;
}
