// What both pages share: the API key, which is kept for this tab only, and requests that carry it.
const form = document.getElementById("key-form");
const input = form.querySelector("input");

// A browser may forbid storage, and the pages then work without it.
export const stored = (name) => { try { return sessionStorage.getItem(location.host + name); } catch { return null; } };
export const store = (name, text) => { try { sessionStorage.setItem(location.host + name, text); } catch {} };

input.value = stored("key") ?? "";
// A header holds bytes, and the server has the key as UTF-8.
export const authorization = () => input.value.trim() ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(input.value.trim()))}` } : {};

export function onKey(action) {
  form.addEventListener("submit", (event) => { event.preventDefault(); store("key", input.value); action(); });
}

// `isServers` says that the request was not at fault, and may work later as it is.
const failure = (message, isServers) => Object.assign(new Error(message), { isServers });

// The text of a 200. Anything else is thrown, in words for the user.
export async function ask(path, body) {
  const headers = { ...authorization(), "Content-Type": "application/json" };
  let response, text;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
    text = await response.text();
  } catch {
    throw failure("The server cannot be reached.", true);
  }
  if (response.status === 401) {
    form.hidden = false;
    throw Object.assign(failure(input.value ? "The server does not accept this API key." : "This server needs its API key."), { needsKey: true });
  }
  if (response.ok) {
    form.hidden = true;
    return text;
  }
  let detail;
  try { detail = JSON.parse(text).detail; } catch {}
  if (response.status === 503 && detail) throw failure("The server has no model yet. This page goes on when it has.", true);
  if (!detail) throw failure(`The server is not answering: a proxy on the way gave status ${response.status}.`, true);
  if (response.status === 429 || response.status >= 500) throw failure(`The server could not answer (${response.status}): ${detail}.`, true);
  throw failure(detail, false);
}
