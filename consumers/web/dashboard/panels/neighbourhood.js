// A node with its neighbours in two arcs, grouped by relation and coloured by class.

import { fetchJson } from "../api.js";
import {
  formatCount,
  getClassColour,
  getNodeUrl,
  h,
  renderChip,
  renderHint,
  setChildren,
  svg,
  truncateText,
} from "../dom.js";
import { registerPanel } from "../state.js";

const WIDTH = 820;
const ROW_HEIGHT = 25;
const MAX_NEIGHBOURS = 26;

// Capitals and East Asian scripts are wider.
const formatCaption = (name) => truncateText(name, /[\u2e80-\uffff]/.test(name) ? 18 : /[a-z]/.test(name) ? 36 : 27);

function splitIntoSides(neighbours) {
  const groups = new Map();
  for (const neighbour of neighbours) {
    const name = neighbour.direction === "out" ? `${neighbour.rel} →` : `← ${neighbour.rel}`;
    groups.set(name, [...(groups.get(name) ?? []), { ...neighbour, group: name }]);
  }
  const ordered = [...groups.values()].flat();
  const half = Math.ceil(ordered.length / 2);
  // On each side, the relation's name precedes each run of neighbours.
  const insertGroupHeaders = (side) =>
    side.flatMap((entry, index) => (entry.group === side[index - 1]?.group ? [entry] : [entry.group, entry]));
  return [insertGroupHeaders(ordered.slice(0, half)), insertGroupHeaders(ordered.slice(half))];
}

function renderGraph(node) {
  const [left, right] = splitIntoSides(node.neighbours);
  const height = Math.max(left.length, right.length, 6) * ROW_HEIGHT + 20;
  const [x0, y0] = [WIDTH / 2, height / 2];

  function renderEntry(entry, row, rowCount, sign) {
    const y = y0 + (row - rowCount / 2) * ROW_HEIGHT;
    const x = x0 + sign * (165 - 55 * ((y - y0) / y0) ** 2);
    const anchor = { y: y + 4, "text-anchor": sign < 0 ? "end" : "start" };
    if (typeof entry === "string")
      return svg("text", { ...anchor, x: x + sign * 13, class: "group" }, truncateText(entry, 30));
    return svg(
      "a",
      { href: getNodeUrl(entry.node), style: { "--c": getClassColour(entry.label) } },
      svg("title", null, [entry.name, entry.node, entry.label, `weight ${entry.weight}`].filter(Boolean).join("\n")),
      svg("path", { d: `M${x0},${y0} C${x0 + sign * 70},${y0} ${x - sign * 70},${y} ${x},${y}` }),
      svg("circle", { cx: x, cy: y, r: 6 }),
      svg("text", { ...anchor, x: x + sign * 13 }, formatCaption(entry.name ?? entry.node)),
    );
  }

  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${height}`, "aria-label": "Neighbours" },
    left.map((entry, row) => renderEntry(entry, row, left.length, -1)),
    right.map((entry, row) => renderEntry(entry, row, right.length, 1)),
    svg("circle", { cx: x0, cy: y0, r: 17, class: "centre", style: { "--c": getClassColour(node.label) } }),
  );
}

registerPanel({
  page: "node",
  id: "neighbourhood",
  title: "Neighbourhood",
  order: 10,
  span: 8,
  mount: (body, { node, toolbar, onWindow }) =>
    onWindow(3, async () => {
      if (body.matches(":hover") && body.firstChild) return;
      const latest = await fetchJson("/node", { node: node.node, neighbours: MAX_NEIGHBOURS, words: 0 });
      const labels = new Set(latest.neighbours.map(({ label }) => label).filter((label) => label != null));
      setChildren(
        toolbar,
        latest.degree > MAX_NEIGHBOURS && `${latest.neighbours.length} of ${formatCount(latest.degree)} edges`,
      );
      setChildren(
        body,
        latest.degree
          ? [renderGraph(latest), h("p", { class: "chips" }, [...labels].map(renderChip))]
          : renderHint("It has no edges."),
      );
    }),
});
