// Runs and their counts, as several pages show them.
import { get, link } from "./api.js";
import { badge, foldable, h, soft, table, wrapped } from "./dom.js";
import { ago, duration, number, reasonOf } from "./format.js";

export const UNFINISHED = ["running", "compensating", "stuck"];
export const ENDINGS = ["completed", "compensated", "partial"];

const PAGE = 1000;
const MOST_AT_ONCE = 10_000;
const MOST_PLACES = 5;

export const needsPerson = (run) => !!run.stuck || run.paused || run.overdue || run.failing;

// The step is shown beside it.
const stuckReason = (run) => reasonOf(run.stuck).replace(/^Step "[^"]*": /, "");

const why = (run) => [
  stuckReason(run), run.paused && "Somebody paused it. A retry ends the pause.", !run.stuck && run.overdue && "An answer, an event or a lock is later than the saga allows.",
  run.failing && "A command keeps going wrong, and is being tried again.",
].filter(Boolean).join(" ");

export const stepName = ({ step, item, fan_out }) => (fan_out || item ? `${step} [${item}]` : step);

export const badges = (run) => [badge(run.status), run.paused && badge("paused"), run.overdue && badge("overdue"), run.failing && badge("failing")];

const runLink = (run) => h("a", { class: "id clip", href: link("run", { saga: run.saga, id: run.process_id }) }, run.process_id);

// The monitor has pages only for the `sagas` that it follows, and a lock may be shared with others.
export const holderLink = (holder, sagas) =>
  h("span", { class: "holder" }, sagas.includes(holder.saga) ? runLink(holder) : h("code", { class: "clip" }, holder.process_id), soft(" of ", holder.saga));

export const pager = (page, asked, after) => h("div", { class: "row" },
  asked.after && h("a", { class: "button", href: link(page, { ...asked, after: "" }) }, "First page"),
  after !== null && h("a", { class: "button push", href: link(page, { ...asked, after }) }, "Next page"));

const COLUMNS = {
  ProcessId: runLink,
  Saga: (run) => run.saga,
  Matched: (run) => run.matched.join(", "),
  Status: badges,
  Step: (run) => h("span", { class: "clip" }, run.steps.length ? foldable(run.steps.join(", ")) : soft("–")),
  Version: (run) => soft(run.version),
  Started: (run) => soft(ago(run.started)),
  Ended: (run) => soft(ago(run.ended)),
  Took: (run) => soft(run.ended ? duration(run.ended - run.started) : "–"),
  Why: (run) => needsPerson(run) ? wrapped(why(run)) : soft("–"),
};

export const runTable = (runs, ...names) =>
  table(Object.fromEntries(names.map((name) => [name, COLUMNS[name]])), runs, (run) => `${run.saga} ${run.process_id}`);

// All the runs that pass `filters`, up to a limit.
export async function matching(filters) {
  const runs = [];
  let after = "";
  while (after !== null && runs.length < MOST_AT_ONCE) {
    const page = await get("runs", { ...filters, after, limit: PAGE });
    runs.push(...page.runs);
    after = page.after;
  }
  return { runs, more: after !== null };
}

// How many of these runs are where.
export function places(runs) {
  // A reason begins with what is stuck, which tells a step from its compensation.
  const groups = [...Map.groupBy(runs, (run) => `${run.status} ${run.steps} ${run.stuck.split(":")[0]}`).values()];
  const line = ({ length, 0: run }) =>
    h("div", {}, runs.length > 1 && `${number(length)} `, badge(run.status),
      run.steps.length > 0 && [" at ", h("b", {}, foldable(run.steps.join(", ")))], run.stuck && wrapped(stuckReason(run)));
  const rest = groups.slice(MOST_PLACES).flat().length;
  return h("div", { class: "places" }, groups.slice(0, MOST_PLACES).map(line), rest > 0 && soft(`… and ${number(rest)} elsewhere`));
}

// A count that is missing is one that the trackers have not given.
export const tiles = (saga, counts, statuses) =>
  h("div", { class: "tiles" }, statuses.map((status) =>
    h("a", { class: `card tile ${status} ${counts[status] ? "" : "zero"}`, href: link("runs", { saga, status }) },
      h("span", { class: "dot" }, status), h("b", {}, status in counts ? number(counts[status]) : "–"))));
