// A node's PathSim peers on the live paths, on the shortest others, and on any that the user enters.

import { fetchJson } from "../api.js";
import { h, renderHint, renderMeter, renderNodeLink, setChildren } from "../dom.js";
import { registerPanel } from "../state.js";

const MAX_SUGGESTED_PATHS = 5;

const quoteType = (type) => (/[-[\]<>]/.test(type) ? `"${type}"` : type);

function suggestPaths(node, { relations, paths }) {
  const endType = quoteType(node.type);
  const adjacentTypes = relations.flatMap(({ src, dst }) =>
    src === node.type ? [dst] : dst === node.type ? [src] : [],
  );
  const middles = [...adjacentTypes, ...(Object.keys(node.words).length ? ["word"] : [])];
  const livePaths = paths.filter((path) => path.startsWith(`${endType}-`));
  const candidates = new Set([...livePaths, ...middles.map((middle) => `${endType}-${quoteType(middle)}-${endType}`)]);
  return [...candidates].slice(0, Math.max(MAX_SUGGESTED_PATHS, livePaths.length));
}

/** A click on the score shows the shared middle nodes that contribute to it. */
function renderPeerRow(node, peer, path) {
  const renderMiddle = (item, index) => [
    index ? ", " : "Through ",
    renderNodeLink(item),
    ` (${item.share.toFixed(3)})`,
  ];
  async function showExplanation() {
    const content = await fetchJson("/explain/similar", { node: node.node, other: peer.node, path }).then(
      (explanation) => explanation.middles.map(renderMiddle),
      (error) => error.message,
    );
    setChildren(row, cells, h("p", { class: "hint explanation" }, content));
  }
  const score = h("button", { title: "Why?", onclick: showExplanation }, peer.score.toFixed(3));
  const cells = [renderNodeLink(peer), renderMeter(peer.score), score];
  const row = h("li", null, cells);
  return row;
}

registerPanel({
  page: "node",
  id: "peers",
  title: "Most similar peers",
  order: 11,
  span: 4,
  async mount(body, { node, onWindow }) {
    const schema = await fetchJson("/schema");
    const suggestedPaths = suggestPaths(node, schema);
    const [choices, list] = [h("div", { class: "paths" }), h("div")];
    const input = h("input", { placeholder: "Any round-trip meta-path", "aria-label": "Meta-path", required: "" });
    let selectedPath = suggestedPaths[0];

    async function showPeers(path) {
      selectedPath = path;
      const renderChoice = (item) =>
        h(
          "button",
          { "aria-pressed": String(item === path), onclick: () => showPeers(item) },
          item,
          schema.paths.includes(item) && h("em", null, "live"),
        );
      const renderRow = (peer) => renderPeerRow(node, peer, path);
      setChildren(choices, suggestedPaths.map(renderChoice));
      const content = await fetchJson("/similar", { node: node.node, path }).then(
        (peers) =>
          peers.length ? h("ol", { class: "ranking" }, peers.map(renderRow)) : renderHint("No peers on this path."),
        (error) => h("p", { class: "error" }, error.message),
      );
      if (selectedPath === path) setChildren(list, content);
    }

    function submitPath(event) {
      event.preventDefault();
      showPeers(input.value);
    }

    setChildren(body, choices, list, h("form", { onsubmit: submitPath }, input, h("button", null, "Find")));
    for (const path of suggestedPaths) {
      await showPeers(path);
      if (selectedPath !== path || list.querySelector("li")) break;
    }
    onWindow(2, () => schema.paths.includes(selectedPath) && !body.matches(":hover") && showPeers(selectedPath));
  },
});
