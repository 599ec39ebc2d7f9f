// Runs and their counts, as several pages show them.
import { link } from "./api.js";
import { badge, h, soft, table, wrapped } from "./dom.js";
import { ago, duration, number } from "./format.js";

export const UNFINISHED = ["running", "compensating", "stuck"];
export const ENDINGS = ["completed", "compensated", "partial"];

export const badges = (run) => [badge(run.status), run.paused && badge("paused"), run.overdue && badge("overdue")];

const COLUMNS = {
  ProcessId: (run) => h("a", { class: "id clip", title: run.process_id, href: link("run", { saga: run.saga, id: run.process_id }) }, run.process_id),
  Saga: (run) => run.saga,
  Status: badges,
  Step: (run) => h("span", { class: "clip" }, run.steps.join(", ") || soft("–")),
  Version: (run) => soft(run.version),
  Started: (run) => soft(ago(run.started)),
  Took: (run) => soft(run.ended ? duration(run.ended - run.started) : "–"),
  Why: (run) => run.stuck && wrapped(run.stuck),
};

export const runTable = (runs, ...names) =>
  table(Object.fromEntries(names.map((name) => [name, COLUMNS[name]])), runs, (run) => `${run.saga} ${run.process_id}`);

// A count that is missing is one that the trackers have not given.
export const tiles = (saga, counts, statuses) =>
  h("div", { class: "tiles" }, statuses.map((status) =>
    h("a", { class: `card tile ${status} ${counts[status] ? "" : "zero"}`, href: link("runs", { saga, status }) },
      h("span", { class: "dot" }, status), h("b", {}, status in counts ? number(counts[status]) : "–"))));
