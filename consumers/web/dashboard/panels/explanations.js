// The explanation of a node's class, suggestions for labelling, and cross-validation scores.

import { fetchJson } from "../api.js";
import {
  formatCount,
  formatPercent,
  h,
  renderChip,
  renderHint,
  renderMeter,
  renderNodeLink,
  renderTable,
  setChildren,
} from "../dom.js";
import { registerPanel } from "../state.js";

const MAX_CLASSES = 12;

const renderError = (error) => h("p", { class: "error" }, error.message);
const renderSection = (title, content) => h("div", null, h("h3", null, title), content);

function renderContributions(title, reasons) {
  const renderCells = (reason) => [reason.name, reason.share.toFixed(2), reason.rival_share.toFixed(2)];
  return (
    reasons.length > 0 &&
    renderSection(title, renderTable(["", "Contribution", "To the runner-up"], reasons.map(renderCells)))
  );
}

function renderLabelledNodes(labelled) {
  const renderRow = (item) =>
    h(
      "li",
      null,
      renderNodeLink(item),
      renderMeter(item.share / labelled[0].share),
      h("b", null, item.share.toFixed(2)),
    );
  return labelled.length > 0 && renderSection("Labelled nodes", h("ol", { class: "ranking" }, labelled.map(renderRow)));
}

registerPanel({
  page: "node",
  id: "explanation",
  title: "Why this class",
  order: 20,
  mount(body, { node, toolbar, card, onWindow }) {
    card.hidden = true;
    onWindow(3, async () => {
      // A type that is not classified, or is classified by sampling, has nothing to show here.
      const explanation = await fetchJson("/explain", { node: node.node }).catch(() => null);
      card.hidden = explanation?.score == null;
      if (card.hidden) return;
      setChildren(
        toolbar,
        renderChip(explanation.likeliest),
        ` scores ${explanation.score.toFixed(2)}; the runner-up is `,
        renderChip(explanation.rival),
      );
      const { channels, words, attributes, labelled } = explanation;
      const lists = [
        renderContributions("Channels", channels),
        renderContributions("Words", words),
        renderContributions("Attributes", attributes),
      ];
      setChildren(body, lists, renderLabelledNodes(labelled));
    });
  },
});

/** Call `loadContent` only on a click, for queries that read the whole network. */
function renderOnDemand(body, toolbar, buttonText, description, loadContent) {
  const button = h("button", { onclick: loadOnClick }, buttonText);
  async function loadOnClick() {
    button.disabled = true;
    setChildren(body, await loadContent().catch(renderError));
    button.disabled = false;
  }
  setChildren(toolbar, button);
  setChildren(body, renderHint(description));
}

registerPanel({
  page: "overview",
  id: "suggestions",
  title: "Worth labelling next",
  order: 28,
  span: 6,
  mount: (body, { toolbar }) =>
    renderOnDemand(body, toolbar, "Suggest", "Well-connected nodes whose class is uncertain.", async () => {
      const renderCells = (item) => [renderNodeLink(item), renderChip(item.label), formatPercent(item.confidence)];
      return renderTable(["Node", "Predicted", "Confidence"], (await fetchJson("/suggest")).map(renderCells));
    }),
});

registerPanel({
  page: "overview",
  id: "evaluation",
  title: "Classifier accuracy",
  order: 29,
  span: 6,
  mount: (body, { toolbar }) =>
    renderOnDemand(
      body,
      toolbar,
      "Cross-validate",
      "Hides a fifth of the labels at a time and predicts them.",
      async () => {
        const { accuracy, nodes, classes, confusions } = await fetchJson("/evaluate");
        const renderCells = (item) => [
          renderChip(item.label),
          formatCount(item.nodes),
          formatPercent(item.precision),
          formatPercent(item.recall),
        ];
        const renderConfusion = (item) =>
          renderHint(
            renderChip(item.label),
            " predicted as ",
            renderChip(item.predicted),
            `: ${formatCount(item.nodes)}`,
          );
        return [
          h(
            "p",
            null,
            `${formatPercent(accuracy, 1)} of ${formatCount(nodes)} hidden labels were predicted correctly.`,
          ),
          renderTable(["Class", "Labels", "Precision", "Recall"], classes.slice(0, MAX_CLASSES).map(renderCells)),
          confusions.slice(0, 3).map(renderConfusion),
        ];
      },
    ),
});
