// The HTTP client. URLs are relative, so that a proxy may serve the dashboard under a prefix.

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

const ROOT = new URL("..", import.meta.url);
// Unlike a cookie, localStorage is private to this port.
const SESSION_ITEM = `session ${ROOT.pathname}`;

export const isSignedIn = () => localStorage.getItem(SESSION_ITEM) !== null;
export const signOut = () => localStorage.removeItem(SESSION_ITEM);

/** Exchange `credential`, the token or a sign-in link's code, for a read-only session key. */
export async function signIn(credential) {
  const response = await sendRequest("/session", {}, { method: "POST" }, credential);
  localStorage.setItem(SESSION_ITEM, (await response.json()).key);
}

export async function sendRequest(path, parameters, options, credential = localStorage.getItem(SESSION_ITEM)) {
  const entries = Object.entries(parameters).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => [name, item]),
  );
  const response = await fetch(new URL(`.${path}?${new URLSearchParams(entries)}`, ROOT), {
    ...options,
    headers: credential ? { Authorization: `Bearer ${credential}` } : {},
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

/** Return the JSON response of the route `path`. Throws an Error with the worker's message and the HTTP `status`. */
export const fetchJson = async (path, parameters = {}) => (await sendRequest(path, parameters)).json();

/** Like `fetchJson`, for a query whose `parameters` may be too long for a URL. */
export const postJson = async (path, parameters) =>
  (await sendRequest(path, {}, { method: "POST", body: JSON.stringify(parameters) })).json();

/** Yield each window's records from the live feed, resuming after a disconnect. EventSource cannot send a token. */
export async function* iterateWindows(parameters, signal) {
  let after = parameters.after;
  while (!signal.aborted) {
    try {
      const response = await sendRequest("/feed", { ...parameters, after }, { signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let remainder = "";
      let records = [];
      for (let chunk; !(chunk = await reader.read()).done;) {
        const events = (remainder + chunk.value).split("\n\n");
        remainder = events.pop();
        for (const text of events) {
          const fields = Object.fromEntries(text.split("\n").map((line) => line.split(/: (.*)/s, 2)));
          after = fields.id ?? after;
          if (fields.event === "windows") yield records.splice(0);
          else if (fields.event === "reset") records = [];
          else if (fields.data) records.push(JSON.parse(fields.data));
        }
      }
    } catch {
      // The header shows that the worker is unreachable.
    }
    await sleep(1);
  }
}
