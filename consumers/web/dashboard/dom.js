// DOM construction and number formats. Strings become text nodes and nothing is parsed as HTML, which prevents XSS.

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

/** Replace an element's children. Nested arrays are flattened, and null and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Hyperscript: create an HTML element. `svg` does the same for SVG. */
export const h = (tag, attributes, ...children) => initializeElement(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const PALETTE = "5b6cf5 14b8a6 f59e0b ec5a8d 38a8f0 9b6cf0 78b932 f2703c c65bd6 1f8a70 b08947 d9484f".split(" ");

function createColourScale() {
  const assignedColours = new Map();
  return (name) => {
    if (name == null) return "#98a1b3";
    const index = assignedColours.size;
    if (!assignedColours.has(name))
      assignedColours.set(name, index < PALETTE.length ? `#${PALETTE[index]}` : `hsl(${index * 137.5} 38% 56%)`);
    return assignedColours.get(name);
  };
}

export const getClassColour = createColourScale();

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const formatCount = (number) => Math.round(number).toLocaleString("en");
export const formatCompact = (number) => COMPACT_FORMAT.format(number);
export const formatPercent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
export const formatDuration = (seconds) =>
  seconds < 1 ? `${Math.round(1000 * seconds)} ms` : `${seconds.toFixed(2)} s`;
export const sumValues = (numbers) => Object.values(numbers).reduce((total, number) => total + number, 0);
export const truncateText = (text, maxLength) =>
  text.length > maxLength ? `${[...text].slice(0, maxLength - 1).join("")}…` : text;
export const getNodeUrl = (node) => `#/node/${encodeURIComponent(node)}`;

export const renderNodeLink = ({ node, name }) =>
  h("a", { class: "node", href: getNodeUrl(node), title: node }, name ?? node);
export const renderChip = (label) =>
  h("span", { class: "chip", style: { "--c": getClassColour(label) } }, label ?? "no class");
export const renderHint = (...children) => h("p", { class: "hint" }, children);
export const renderCode = (text) => h("code", null, text);

export const renderMeter = (fraction, colour = "var(--accent)") =>
  h("span", { class: "meter", style: { "--c": colour, "--fraction": formatPercent(Math.min(fraction, 1), 1) } });

export const renderTable = (columns, rows) =>
  h(
    "table",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        columns.map((column) => h("th", null, column)),
      ),
    ),
    h(
      "tbody",
      null,
      rows.map((cells) =>
        h(
          "tr",
          null,
          cells.map((cell) => h("td", null, cell)),
        ),
      ),
    ),
  );
