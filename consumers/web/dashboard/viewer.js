// Shows the metrics or a job's report, named by the fragment. A plain link to either would carry no session key.

import { sendRequest } from "./api.js";
import { h, setChildren } from "./dom.js";

const path = location.hash.slice(1);
addEventListener("hashchange", () => location.reload());
try {
  if (!/^\/(metrics|jobs\/[^/\\?#]+\/report)$/.test(path))
    throw new Error("This page shows metrics or a job's report.");
  const response = await sendRequest(path, {});
  const text = await response.text();
  if (response.headers.get("Content-Type").startsWith("text/html")) {
    // The worker has escaped the report, and DOMParser runs no script.
    document.documentElement.replaceWith(new DOMParser().parseFromString(text, "text/html").documentElement);
  } else setChildren(document.body, h("pre", null, text));
} catch (error) {
  setChildren(
    document.body,
    h("p", null, error.status === 401 ? h("a", { href: "../" }, "Sign in first.") : error.message),
  );
}
