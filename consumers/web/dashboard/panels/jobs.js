import { fetchJson } from "../api.js";
import { formatCount, formatDuration, formatPercent, h, renderTable, setChildren } from "../dom.js";
import { registerPanel } from "../state.js";

const formatMetric = (value) => (Number.isInteger(value) ? formatCount(value) : value.toPrecision(3));

function renderState({ progress, last }) {
  if (progress !== null) return `running, ${formatPercent(progress)}`;
  if (!last) return "waiting";
  return last.error ? h("span", { class: "error" }, `${last.outcome}: ${last.error}`) : "done";
}

function renderReportLink(name) {
  const href = `static/viewer.html#/jobs/${encodeURIComponent(name)}/report`;
  return h("a", { href, target: "_blank", style: { color: "var(--accent)" } }, "Report");
}

function renderRow(job) {
  const lastSuccess = job.last_done;
  const metrics = Object.entries(lastSuccess?.metrics ?? {}).filter(([name], index) => index < 4 || name === "moved");
  return [
    job.name,
    `${job.algorithm}, every ${job.every}`,
    renderState(job),
    lastSuccess && `window ${formatCount(lastSuccess.window)}, in ${formatDuration(lastSuccess.seconds)}`,
    metrics.map(([name, value]) => `${name.replaceAll("_", " ")} ${formatMetric(value)}`).join(" · "),
    lastSuccess && renderReportLink(job.name),
  ];
}

registerPanel({
  page: "overview",
  id: "jobs",
  title: "Batch jobs",
  order: 25,
  mount: (body, { card, poll }) => {
    card.hidden = true;
    let renderedJson;
    poll(2, async () => {
      const jobs = await fetchJson("/jobs");
      card.hidden = !jobs.length;
      if (renderedJson === (renderedJson = JSON.stringify(jobs))) return;
      setChildren(body, renderTable(["Job", "Runs", "State", "Newest result", "Metrics", ""], jobs.map(renderRow)));
    });
  },
});
