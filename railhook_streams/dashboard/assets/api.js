// Calls the REST API with the session's cookie.

const READ_TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  constructor(status, { message, fieldErrors = {} }) {
    super(message);
    Object.assign(this, { status, fieldErrors });
  }
}

// Null while history is current; otherwise the time that it is complete to, or "starting".
let historyBehind = null;

// What the answers since the last call have said of that.
export function takeHistoryBehind() {
  const said = historyBehind;
  historyBehind = null;
  return said;
}

// A template tag that keeps each value inside its own segment of a path.
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(method, url, { body, headers } = {}) {
  const response = await fetch(url, {
    method,
    body: JSON.stringify(body),
    headers: { "X-Railhook-Dashboard": "1", "Content-Type": "application/json", ...headers },
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
  }).catch(() => {
    throw new ApiError(0, { message: "The API does not answer." });
  });
  historyBehind = response.headers.get("X-History-Behind") ?? historyBehind;
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new ApiError(response.status, answer ?? { message: `The API answered ${response.status}.` });
}

export const get = (url, values = {}) => request("GET", `/api/v1${url}${query(values)}`);
export const post = (url, body) => request("POST", `/api/v1${url}`, { body });
export const put = (url, body) => request("PUT", `/api/v1${url}`, { body });
export const remove = (url, values = {}) => request("DELETE", `/api/v1${url}${query(values)}`);
