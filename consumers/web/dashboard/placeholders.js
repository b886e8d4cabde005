// The pages that replace the dashboard during start-up, for an empty network, and before sign-in.

import { fetchJson, isSignedIn, signIn, sleep } from "./api.js";
import { h, renderCode, renderHint, setChildren } from "./dom.js";
import { workerState } from "./state.js";

const EXAMPLE = [
  { kind: "edge", rel: "writes", src: "author:1", dst: "paper:1" },
  { kind: "text", node: "paper:1", text: "Mining frequent patterns" },
  { kind: "label", node: "paper:1", label: "data mining" },
];

const renderCard = (title, ...content) => h("section", { class: "card welcome" }, h("h1", null, title), content);

export const renderStartupPage = () =>
  renderCard(
    "Getting ready",
    h("div", { class: "progress" }),
    renderHint("The worker is processing its first window; results will appear here automatically."),
    renderHint("The first run after installing also compiles its kernels, which takes a little longer."),
  );

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function getTokenOption() {
  const path = workerState.status.token_file;
  if (path) return ` --oauth2-bearer "$(cat ${quoteForShell(path)})"`;
  return isSignedIn() ? ' --oauth2-bearer "$HINSTREAM_TOKEN"' : "";
}

export function renderEmptyPage(signal) {
  const command = `curl ${quoteForShell(new URL("events", location.href).href)}${getTokenOption()}`;
  const lines = EXAMPLE.map((event) => JSON.stringify(event)).join("\n");
  const rejected = h("div");
  (async () => {
    for (; !signal.aborted; await sleep(1)) {
      const [lastRejected] = await fetchJson("/rejected", { limit: 1 }).catch(() => []);
      setChildren(
        rejected,
        lastRejected && h("p", { class: "error" }, `The last event was rejected: ${lastRejected.reason}`),
      );
    }
  })();
  return renderCard(
    "The network is empty",
    rejected,
    renderHint("Send some events, and this page updates. Any event creates the nodes that it names."),
    h("pre", null, `${command} --data-binary @- <<'END'\n${lines}\nEND`),
    renderHint(
      "For classes and peers, start the worker with ",
      renderCode("--classify paper --similar author-paper-author"),
      ".",
    ),
    renderHint("For an example, run ", renderCode("hinstream demo"), "."),
  );
}

export function renderSignInPage() {
  const input = h("input", { type: "password", "aria-label": "Token", required: "", pattern: "[!-~]+" });
  const errorMessage = h("p", { class: "error" });
  async function submitToken(event) {
    event.preventDefault();
    await signIn(input.value).catch(() => setChildren(errorMessage, "That is not this worker's token."));
  }
  return renderCard(
    "Sign in",
    renderHint(
      "A sign-in link works once, within an hour. ",
      renderCode("hinstream dashboard --dir DIR"),
      " prints a new one.",
    ),
    renderHint(
      "Or enter the token: the value of ",
      renderCode("HINSTREAM_TOKEN"),
      ", or else the content of ",
      renderCode("DIR/token"),
      ".",
    ),
    h("form", { onsubmit: submitToken }, input, h("button", null, "Sign in")),
    errorMessage,
  );
}
