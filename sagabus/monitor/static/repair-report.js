// After a repair of many runs: what was sent, and then what came of it.
import { get, link } from "./api.js";
import { tell } from "./dialog.js";
import { h, region, soft } from "./dom.js";
import { clock, now, number, plural } from "./format.js";
import { matching, places } from "./listing.js";

const FOLLOW_EVERY_MS = 2000;
const LOOKUPS_AT_ONCE = 50;
const FATES = {
  moved: ["good", "moved on"],
  undone: ["compensated", "rolling back, or rolled back"],
  trying: ["running", "still trying"],
  pending: ["warn", "waiting for the pivot, which may still succeed"],
  late: ["bad", "went on: the cancel came too late"],
  stuck: ["stuck", "still stuck"],
  unknown: ["idle", "not checked"],
};

// `runs` are those that took the repair, as they were before it. The rest are lines of text, and a count.
export async function report(action, filters, { runs, refused, unanswered, unsent }) {
  const listed = (lines, what) =>
    lines.length > 0 && [h("p", {}, `${plural(lines.length, "run")} ${what}:`), h("pre", {}, lines.toSorted().join("\n\n"))];
  const outcome = region((...about) => outcomeOf(filters, ...about));
  let following = runs.length > 0 && action !== "pause";
  if (following) outcome.show([], null, "");
  tell(`${plural(runs.length, "run")} took the ${action}`, outcome,
    listed(refused, "left alone"),
    listed(unanswered, "unanswered, and may yet be repaired"),
    unsent > 0 && h("p", {}, `${plural(unsent, "run")} left alone, because the sending broke off.`)).then(() => (following = false));
  let [fates, at] = [new Map(), null];
  while (following) {
    try {
      [fates, at] = [await follow(action, filters, runs, fates), now()];
      outcome.show([...fates.values()], at, "");
    } catch (error) {
      outcome.show([...fates.values()], at, error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_EVERY_MS));
  }
}

// A few lists in place of a request for each run: one that is neither at its step nor stuck has moved on.
async function follow(action, { saga, prefix }, runs, earlier) {
  const steps = new Set(runs.flatMap((run) => run.steps));
  const lists = [];
  for (const filter of [...[...steps].map((step) => ({ step })), { status: "stuck" }]) lists.push(await matching({ saga, prefix, ...filter }));
  const found = new Map(lists.flatMap((list) => list.runs).map((run) => [run.process_id, run]));
  const isCut = lists.some(({ more }) => more);
  let lookups = LOOKUPS_AT_ONCE;
  async function fateOf(before) {
    const id = before.process_id;
    let run = found.get(id);
    // After a cancel it matters which way a run went, and after a list that was cut whether it went at all.
    if (!run && (isCut || action === "cancel")) {
      if (earlier.get(id)?.isSettled) return earlier.get(id);
      if (lookups-- <= 0) return { fate: "unknown" };
      run = (await get("runs", { saga, prefix: id, limit: 1 })).runs.find((each) => each.process_id === id);
      if (!run) return { fate: "unknown", isSettled: true };
    }
    const stayed = !!run?.steps.some((step) => before.steps.includes(step));
    if (run?.status === "stuck") return { fate: "stuck", run };
    if (action !== "cancel") return { fate: stayed ? "trying" : "moved", isSettled: !stayed };
    const wentOn = run.status === "running" || run.status === "completed";
    return { fate: !wentOn ? "undone" : stayed ? "pending" : "late", isSettled: !stayed };
  }
  return new Map(await Promise.all(runs.map(async (run) => [run.process_id, await fateOf(run)])));
}

function outcomeOf({ saga, prefix }, fates, at, problem) {
  const groups = Object.groupBy(fates, ({ fate }) => fate);
  const line = ([fate, [tone, label]]) => groups[fate] &&
    h("p", { key: fate, class: `dot ${tone}` }, h("b", {}, number(groups[fate].length)), ` ${label}`);
  // That list may be the very page behind the report.
  const stuckRuns = { href: link("runs", { saga, prefix, status: "stuck" }), click: (event) => event.target.closest("dialog").close() };
  return h("section", { class: "outcome", "aria-label": "What came of it" },
    h("div", { class: "row" }, h("b", {}, "What came of it"), soft(at ? `at ${clock(at)}` : "Asking the trackers…")),
    Object.entries(FATES).map(line),
    groups.stuck && [places(groups.stuck.map(({ run }) => run)), h("a", stuckRuns, "List the stuck runs")],
    problem && h("p", { role: "alert" }, problem));
}
