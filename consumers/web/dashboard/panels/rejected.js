import { fetchJson } from "../api.js";
import { formatCount, h, renderCode, renderHint, renderTable, setChildren } from "../dom.js";
import { registerPanel, workerState } from "../state.js";

registerPanel({
  page: "overview",
  id: "rejected",
  title: "Rejected events",
  order: 30,
  mount: (body, { toolbar, onWindow }) =>
    onWindow(2, async () => {
      const { rejected, unknown_fields: unknown } = workerState.status.stats;
      const rows = (await fetchJson("/rejected", { limit: 5 })).map(({ window, source, position, reason, raw }) => [
        formatCount(window),
        `${source}:${position}`,
        h("span", { class: "error" }, reason),
        h("code", { title: raw }, raw),
      ]);
      const ignored = Object.entries(unknown).map(([name, occurrences]) => [
        " ",
        renderCode(name),
        ` (${formatCount(occurrences)})`,
      ]);
      setChildren(toolbar, `${formatCount(rejected)} in all`);
      setChildren(
        body,
        rows.length
          ? renderTable(["Window", "Position", "Reason", "Event"], rows)
          : renderHint("None since this worker started."),
        ignored.length > 0 && renderHint("Unknown fields, which were ignored:", ignored),
      );
    }),
});
