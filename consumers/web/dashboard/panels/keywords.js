import { fetchJson } from "../api.js";
import { formatCount, h, renderChip, renderHint, setChildren } from "../dom.js";
import { registerPanel } from "../state.js";

registerPanel({
  page: "overview",
  id: "keywords",
  title: "Keywords by class",
  order: 20,
  span: 4,
  mount: (body, { onWindow }) =>
    onWindow(3, async () => {
      const classes = await fetchJson("/keywords/by-class", { top: 6 });
      const rows = classes
        .filter(({ words }) => words.length)
        .map(({ type, label, labelled, words }) => [
          h("dt", { title: `${formatCount(labelled)} ${type} nodes have this label` }, renderChip(label)),
          h("dd", { title: words.join(", ") }, words.join(", ")),
        ]);
      setChildren(
        body,
        rows.length ? h("dl", null, rows) : renderHint("Keywords appear once labelled nodes have text."),
      );
    }),
});
