// A node's name, class, attributes and words.

import { fetchJson } from "../api.js";
import {
  formatCount,
  formatPercent,
  getClassColour,
  h,
  renderChip,
  renderCode,
  renderHint,
  renderMeter,
  setChildren,
  truncateText,
} from "../dom.js";
import { registerPanel } from "../state.js";

function renderClass({ type, confidence, given, label, top }) {
  if (confidence == null) return renderHint(`The type ${type} is not classified.`);
  if (!top.length) return renderHint("No evidence reaches this node yet, so it has no class.");
  const probabilities = top.map(({ label: name, probability }) =>
    h(
      "li",
      null,
      renderChip(name),
      renderMeter(probability, getClassColour(name)),
      h("b", null, formatPercent(probability)),
    ),
  );
  const origin = given ? "Given by a label event" : label == null ? "Below the minimum confidence" : "Predicted class";
  return [h("h2", null, origin), h("ol", { class: "ranking" }, probabilities)];
}

function renderSummary(node) {
  const properties = [
    ...Object.entries(node.attrs),
    ...Object.entries(node.texts).filter(([, text]) => text !== node.name),
  ];
  const renderProperty = ([name, value]) => [h("dt", null, name), h("dd", null, truncateText(String(value), 700))];
  return [
    h(
      "div",
      null,
      h("p", { class: "breadcrumbs" }, h("a", { href: "#/" }, "Overview"), ` / ${node.type}`),
      h("h1", null, node.name ?? node.node),
      renderHint(renderCode(node.node), ` ${formatCount(node.degree)} ${node.degree === 1 ? "edge" : "edges"}`),
      properties.length > 0 && h("dl", null, properties.map(renderProperty)),
      h(
        "p",
        { class: "words" },
        Object.keys(node.words)
          .slice(0, 24)
          .map((word) => h("span", null, word)),
      ),
    ),
    h("div", null, renderClass(node)),
  ];
}

registerPanel({
  page: "node",
  id: "node",
  order: 0,
  mount(body, { node, onWindow }) {
    let renderedJson;
    return onWindow(1, async () => {
      const latest = await fetchJson("/node", { node: node.node, neighbours: 0 });
      // Rendering unchanged data would clear the user's selection.
      if (renderedJson !== (renderedJson = JSON.stringify(latest))) setChildren(body, renderSummary(latest));
    });
  },
});
