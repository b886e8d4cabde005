// The search box in the header.

import { fetchJson, sleep } from "./api.js";
import { formatCount, getNodeUrl, h, renderHint, setChildren } from "./dom.js";

const input = document.getElementById("search");
const list = document.getElementById("matches");
let latestRequestId = 0;

function setOpen(isOpen) {
  list.hidden = !isOpen;
  input.setAttribute("aria-expanded", isOpen);
}

function closeList() {
  latestRequestId += 1;
  setOpen(false);
}

const renderMatch = ({ node, name, degree }, index) =>
  h(
    "a",
    { href: getNodeUrl(node), role: "option", "aria-selected": String(index === 0), onclick: () => input.blur() },
    h("span", { class: "name" }, name ?? node),
    h("small", null, `${node} · ${formatCount(degree)} ${degree === 1 ? "edge" : "edges"}`),
  );

async function runSearch() {
  const requestId = ++latestRequestId;
  await sleep(0.12);
  if (requestId !== latestRequestId) return;
  const content = await fetchJson("/search", { q: input.value, limit: 8 }).then(
    (matches) => (matches.length ? matches.map(renderMatch) : renderHint("No name or id contains these words.")),
    (error) => renderHint(error.message),
  );
  if (requestId !== latestRequestId) return;
  setChildren(list, content);
  setOpen(true);
}

input.addEventListener("input", runSearch);
input.addEventListener("focus", runSearch);
input.addEventListener("blur", closeList);
// Otherwise the list would close before the click event fires.
list.addEventListener("mousedown", (event) => event.preventDefault());
input.addEventListener("keydown", (event) => {
  const options = list.hidden ? [] : [...list.querySelectorAll("a")];
  const selectedIndex = options.findIndex((option) => option.ariaSelected === "true");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") input.blur();
  if (event.key === "Enter") options[selectedIndex]?.click();
  if (step && options.length) {
    event.preventDefault();
    options[selectedIndex].ariaSelected = "false";
    options.at((selectedIndex + step) % options.length).ariaSelected = "true";
  }
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    input.select();
  }
});
