// The sources that say whether all is well, and how old each is. What has not been confirmed lately is not believed.
import { get } from "./api.js";
import { now, setClock } from "./format.js";

// The monitor's own limit for data that is current.
const CURRENT_MS = 10_000;
// A request fails sooner than this, so only a tab that was hidden or asleep gets here without an error.
export const ANSWERED_MS = 6000;

// Each has its last `answer`, when that was `asked` for, and the `error` of the last request.
export const sources = { status: {}, services: {}, dead: {} };

async function ask(source, route) {
  const asked = Date.now();
  try {
    Object.assign(source, { answer: await get(route), asked, error: "" });
  } catch (error) {
    source.error = error.message;
  }
}

export async function refreshSources() {
  await ask(sources.status, "status");
  if (sources.status.error) return;
  setClock(sources.status.answer.now);
  await Promise.all([ask(sources.services, "services"), ask(sources.dead, "dead/counts")]);
}

export const isAnswering = ({ asked, error }) => !error && Date.now() - asked < ANSWERED_MS;
export const isCurrent = (source) => isAnswering(source) && now() - source.answer.current_at < CURRENT_MS;

export const services = (state) => (sources.services.answer?.services ?? []).filter((each) => !state || each.state === state);
