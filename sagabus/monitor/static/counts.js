// A saga's runs by status. The monitor's table has only the latest ended runs, so the trackers count those.
import { get, path } from "./api.js";
import { services } from "./health.js";
import { ENDINGS } from "./listing.js";

// Counting costs each tracker a transaction.
const COUNT_EVERY_MS = 3000;

const only = (counts, wanted) => Object.fromEntries(Object.entries(counts).filter(([status]) => ENDINGS.includes(status) === wanted));

// Returns a function of the table's counts. It never waits for the trackers, and leaves out what they have not given.
export function counter(saga) {
  let [stored, next] = [{}, 0];
  async function ask() {
    next = Infinity;
    stored = await get(path("counts", saga)).catch(() => ({}));
    next = Date.now() + COUNT_EVERY_MS;
  }
  return (counts) => {
    // Questions to a silent tracker would pile up in its topic.
    if (services("silent").some(({ name }) => name === saga)) stored = {};
    else if (Date.now() >= next) ask();
    return { ...only(counts, false), ...only(stored, true) };
  };
}
