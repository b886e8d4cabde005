// The types on a ring, with an arrow for each relation.

import { fetchJson } from "../api.js";
import { formatCompact, formatCount, setChildren, svg, truncateText } from "../dom.js";
import { registerPanel } from "../state.js";

const [WIDTH, HEIGHT] = [420, 270];
const MAX_TYPES = 12;
// With more arrows than this, a name shows only under the pointer.
const MAX_LABELLED_ARROWS = 9;

const offsetPoint = ({ x, y }, angle, distance) => ({
  x: x + distance * Math.cos(angle),
  y: y + distance * Math.sin(angle),
});
const computeAngle = (from, to) => Math.atan2(to.y - from.y, to.x - from.x);
const formatPoints = (...points) => points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");

function layOutTypes(types, relations) {
  const countRelations = (type) => relations.filter(({ src, dst }) => src === type || dst === type).length;
  const ring = types.slice(0, MAX_TYPES).sort((a, b) => countRelations(b.type) - countRelations(a.type));
  const [largest, isSmallRing] = [Math.max(...ring.map((type) => type.count)), ring.length <= 5];
  const start = ring.length === 2 ? 0 : -Math.PI / 2;
  const middle = HEIGHT / 2 + (ring.length === 3 ? 42 : ring.length > 3 ? 10 : 0);
  return new Map(
    ring.map((type, index) => {
      const angle = start + (2 * Math.PI * index) / ring.length;
      const ringScale = ring.length === 1 ? 0 : ring.length === 2 ? 0.62 : 1;
      const radius = (isSmallRing ? 26 : 17) + 10 * Math.sqrt(type.count / largest);
      const [x, y] = [WIDTH / 2 + 165 * ringScale * Math.cos(angle), middle + 98 * ringScale * Math.sin(angle)];
      return [type.type, { ...type, x, y, radius }];
    }),
  );
}

function layOutLoop(type, index) {
  const [side, size] = [type.x < WIDTH / 2 - 1 || type.x > WIDTH - 90 ? -Math.PI / 2 : -0.2, 52 + 22 * index];
  const [start, end] = [offsetPoint(type, side - 0.5, type.radius), offsetPoint(type, side + 0.5, type.radius + 3)];
  const controlPoints = [
    offsetPoint(type, side - 0.55, type.radius + size),
    offsetPoint(type, side + 0.55, type.radius + size),
  ];
  return {
    path: `M${formatPoints(start)} C${formatPoints(...controlPoints, end)}`,
    label: offsetPoint(type, side, type.radius + size + 8),
  };
}

function layOutArc(from, to, index, total) {
  const middle = { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 };
  const normalAngle = (from.type < to.type ? computeAngle(from, to) : computeAngle(to, from)) + Math.PI / 2;
  const offset = (index - (total - 1) / 2) * Math.min(64, 130 / total);
  const controlPoint = offsetPoint(middle, normalAngle, offset);
  const [start, end] = [
    offsetPoint(from, computeAngle(from, controlPoint), from.radius),
    offsetPoint(to, computeAngle(to, controlPoint), to.radius + 3),
  ];
  return {
    path: `M${formatPoints(start)} Q${formatPoints(controlPoint, end)}`,
    label: offsetPoint(middle, normalAngle, offset / 2),
  };
}

function renderSchema({ types, relations }) {
  const layout = layOutTypes(types, relations);
  const visibleRelations = relations.filter(({ src, dst }) => layout.has(src) && layout.has(dst)).slice(0, 60);
  const getPairKey = ({ src, dst }) => JSON.stringify([src, dst].sort());
  const arrows = visibleRelations.map((relation) => {
    const parallel = visibleRelations.filter((other) => getPairKey(other) === getPairKey(relation));
    const [from, to, index] = [layout.get(relation.src), layout.get(relation.dst), parallel.indexOf(relation)];
    const { path, label } = from === to ? layOutLoop(from, index) : layOutArc(from, to, index, parallel.length);
    return svg(
      "g",
      { class: visibleRelations.length > MAX_LABELLED_ARROWS ? "relation unlabelled" : "relation" },
      svg("title", null, `${relation.src} ${relation.rel} ${relation.dst}: ${formatCount(relation.count)}`),
      svg("path", { d: path, "marker-end": "url(#arrow)" }),
      svg("text", { x: label.x, y: label.y - 2 }, truncateText(relation.rel, 18)),
      svg("text", { x: label.x, y: label.y + 12, class: "amount" }, formatCompact(relation.count)),
    );
  });
  const circles = [...layout.values()].map(({ type, count: size, classified, x, y, radius }) =>
    svg(
      "g",
      { class: classified ? "type classified" : "type" },
      svg("title", null, `${type}: ${formatCount(size)}${classified ? ", classified" : ""}`),
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", { x, y: y - 1 }, truncateText(type, 12)),
      svg("text", { x, y: y + 12, class: "amount" }, formatCompact(size)),
    ),
  );
  const arrowhead = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 6,
    refY: 4,
    markerWidth: 5,
    markerHeight: 5,
    orient: "auto",
  };
  const marker = svg("marker", arrowhead, svg("path", { d: "M0 0 8 4 0 8z" }));
  return svg("svg", { role: "img", "aria-label": "Schema" }, marker, arrows, circles);
}

registerPanel({
  page: "overview",
  id: "schema",
  title: "Schema",
  order: 21,
  span: 4,
  mount: (body, { toolbar, onWindow }) =>
    onWindow(3, async () => {
      const schema = await fetchJson("/schema");
      setChildren(
        toolbar,
        schema.types.length > MAX_TYPES && `the largest ${MAX_TYPES} of ${schema.types.length} types`,
      );
      const drawing = setChildren(body, renderSchema(schema)).firstChild;
      // Fit the view to what was drawn, without making a single type huge.
      const { x, y, width, height } = drawing.getBBox();
      const viewWidth = Math.max(width + 16, 0.8 * WIDTH);
      drawing.setAttribute("viewBox", `${x + (width - viewWidth) / 2} ${y - 8} ${viewWidth} ${height + 16}`);
    }),
});
