// The connection to the process. It comes back by itself, unless the token is refused.

const MAX_RETRY_MS = 5000;

let socket = null;
let retry;
let nextRef = 1;
let attempt = new AbortController();
const waiting = new Map();

/** `listener` has `message(document)`, `lost()` and `refused(reason)`. */
export function connect(token, listener, delayMs = 250) {
  attempt.abort();
  const { signal } = (attempt = new AbortController());
  clearTimeout(retry);
  hangUp();
  if (!/^[!-~]+$/.test(token)) return listener.refused("That is not a token.");

  const again = () => {
    if (signal.aborted) return;
    hangUp();
    listener.lost();
    retry = setTimeout(() => connect(token, listener, Math.min(2 * delayMs, MAX_RETRY_MS)), delayMs);
  };
  // A failed WebSocket does not say why, so a plain request tries the token first.
  fetch("live", { headers: { Authorization: `Bearer ${token}` }, signal }).then((response) => {
    if (response.status === 401) return listener.refused("That token is not valid. Random tokens change at each start.");
    if (response.status === 403) return listener.refused("That token does not open the console.");
    if (!response.ok) return again();
    const encoded = btoa(token).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    socket = new WebSocket(response.url.replace(/^http/, "ws"), ["nunchi", `bearer.${encoded}`]);
    socket.addEventListener("open", () => (delayMs = 250), { signal });
    socket.addEventListener("close", again, { signal });
    socket.addEventListener("message", ({ data }) => receive(JSON.parse(data), listener), { signal });
  }, again);
}

/** Resolves to the request's result. Nothing is queued or repeated: a late approval is a wrong one. */
export function ask(command, fields = {}) {
  if (socket?.readyState !== WebSocket.OPEN) return Promise.reject(new Error("Not connected, so nothing was done."));
  const ref = nextRef++;
  socket.send(JSON.stringify({ ref, command, ...fields }));
  return new Promise((resolve, reject) => waiting.set(ref, { resolve, reject }));
}

function receive(message, listener) {
  if (message.type !== "reply") return listener.message(message);
  const request = waiting.get(message.ref);
  waiting.delete(message.ref);
  if (message.error) request?.reject(new Error(message.error));
  else request?.resolve(message.result);
}

function hangUp() {
  socket?.close();
  socket = null;
  for (const { reject } of waiting.values()) reject(new Error("The connection was lost before the answer came."));
  waiting.clear();
}
