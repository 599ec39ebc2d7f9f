// Calling the monitor, and the addresses of the dashboard's pages.
import { askForToken, token, tryNextReading } from "./token.js";

// In seconds. What the monitor has in memory comes at once. For the rest it waits up to 15 s for a tracker or Kafka
// and then says which was silent, and that is the better message.
const PATIENCE = { memory: 4, read: 20, write: 45 };
const FROM_MEMORY = /^(status|sagas|services|me|dead\/counts)($|\/)/;

// A browser opens only six connections, and pages that were left must not fill them with reads of a silent tracker.
let leaving = new AbortController();
addEventListener("hashchange", () => (leaving.abort(), (leaving = new AbortController())));

export function query(parameters = {}) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export const path = (...segments) => segments.map(encodeURIComponent).join("/");
export const link = (page, parameters) => `#/${page}${query(parameters)}`;

// An error that these throw has the `status` of the answer, or 0 if none came.
export const get = (route, parameters) => call(route + query(parameters), FROM_MEMORY.test(route) ? PATIENCE.memory : PATIENCE.read);
export const post = (route, data) => call(route, PATIENCE.write, { method: "POST", body: JSON.stringify(data) });

const failure = (status, message) => Object.assign(new Error(message), { status });

async function call(route, seconds, write) {
  const sent = token();
  const { ok, status, answer } = await exchange(route, seconds, write, sent);
  if (ok) return answer;
  if (status === 401 && (token() !== sent || tryNextReading())) return call(route, seconds, write);
  if (status === 401 || (status === 403 && write)) {
    const title = status === 403 ? "This is not allowed" : sent ? "That token is not the monitor's" : "This needs the monitor's token";
    if (await askForToken(title, status === 403 && answer.error, !write)) return call(route, seconds, write);
  }
  throw failure(status, answer.error + (status === 401 || status === 403 ? " To give another token, press “Enter a token”." : ""));
}

async function exchange(route, seconds, write, bearer) {
  const [timeout, headers] = [AbortSignal.timeout(1000 * seconds), bearer ? { Authorization: `Bearer ${bearer}` } : {}];
  const signal = seconds === PATIENCE.read ? AbortSignal.any([timeout, leaving.signal]) : timeout;
  try {
    const response = await fetch(`api/${route}`, { ...write, headers, signal });
    const { ok, status } = response;
    // A proxy's own refusal is a page of HTML.
    if (!response.headers.get("Content-Type")?.includes("json")) return { status, answer: { error: `The answer was ${status}, and not JSON.` } };
    return { ok, status, answer: await response.json() };
  } catch {
    if (signal.aborted && !timeout.aborted) throw failure(0, "The page was left before the answer came.");
    const what = signal.aborted ? `The monitor did not answer within ${seconds} s.` : "The monitor does not answer.";
    throw failure(0, `${what} ${write ? "The request may still be carried out, so look before you send it again." : "Check that it is running."}`);
  }
}
