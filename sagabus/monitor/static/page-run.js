// One run: what is wrong, where it is, and all that has happened.
import { get, link, path } from "./api.js";
import { badge, callout, card, h, region, soft, table } from "./dom.js";
import { ago, duration, instant, number, payload, plural } from "./format.js";
import { graph } from "./graph.js";
import { badges } from "./listing.js";
import { actionButtons, repairRun } from "./repairs.js";

const TONES = {
  running: ["started", "began", "event", "retry", "resolve", "pause", "cancel"],
  good: ["succeeded", "completed"],
  warn: ["retrying", "overdue", "rolling back", "compensating", "late answer", "refused"],
  bad: ["failed", "unknown", "stuck"],
  compensated: ["undone", "compensated", "partial"],
};
const SETTLING = ["began", "succeeded", "failed", "unknown", "undone", "skipped"];
const MOST_ROWS = 500;

const toneOf = (kind) => Object.keys(TONES).find((tone) => TONES[tone].includes(kind)) ?? "idle";
const stepName = ({ step, item }) => (item ? `${step} [${item}]` : step);

export function run({ saga, id }) {
  let latest, graphs;
  const head = region((run) => heading(run, (action) => repairRun(latest, action)));
  const [summary, drawn, open, story] = [region(callouts), region(graphCard), region(pendingCard), region(timelineCard)];
  return {
    title: id,
    parts: [head, summary, drawn, open, story],
    async refresh() {
      latest = await get(path("runs", saga, id));
      const { timeline, pending, entries, ...rest } = latest;
      // A run can be read and repaired while the table, which has the graphs, is recovering.
      graphs ??= (await get(path("sagas", saga)).catch(() => ({}))).graphs;
      head.show(rest);
      summary.show(rest);
      drawn.show(latest, graphs?.find(({ line }) => latest.version.startsWith(`${line}.`)));
      open.show(pending);
      story.show(timeline, latest.started);
    },
  };
}

function heading(run, repair) {
  const over = run.ended && !run.stuck && !run.steps.length;
  return h("div", { class: "row" },
    h("div", {},
      h("div", { class: "row" }, h("h1", {}, run.process_id), h("span", { id: "status" }, badges(run))),
      soft(h("a", { href: link("saga", { saga: run.saga }) }, run.saga), ` ${run.version} · started `, ago(run.started),
        run.ended ? ` · took ${duration(run.ended - run.started)}` : "",
        run.kept_events ? ` · keeps ${plural(run.kept_events, "event")} for later` : "")),
    !over && h("div", { class: "row push" }, actionButtons("", repair, run.stuck && "retry")));
}

const callouts = ({ stuck, cause, result }) => (stuck || cause || result) && h("div", { class: "columns" },
  stuck && callout("stuck", "Why it is stuck", h("p", {}, stuck), soft("Mend the cause and retry, or do the work by hand and resolve.")),
  cause && callout("warn", `What first went wrong: ${cause.kind}${cause.step && ` at ${cause.step}`}`,
    h("p", {}, cause.message), cause.payload && payload(cause.payload.text)),
  result && callout("good", "Result", payload(result.text)));

function graphCard(run, drawing) {
  const last = new Map(run.timeline.filter(({ kind }) => SETTLING.includes(kind)).map(({ step, kind }) => [step, kind]));
  function mark({ name }) {
    const open = run.pending.filter(({ step }) => step === name);
    const undoing = open.some(({ kind }) => kind === "compensation");
    if (open.some(({ stuck }) => stuck)) return ["stuck", undoing ? "stuck undoing" : "stuck"];
    if (open.length) return undoing ? ["compensating", "being undone"] : open.some(({ overdue }) => overdue) ? ["overdue", "overdue"] : ["running", "in progress"];
    if (run.stuck && run.steps.includes(name)) return ["stuck", "stuck"];
    if (last.get(name) === "began") return ["idle", "given up"];
    return last.has(name) ? [toneOf(last.get(name)), last.get(name)] : ["idle", "not reached"];
  }
  return drawing && card("Steps", null, graph(drawing, (step) => ({ marks: [mark(step)] })));
}

const pendingCard = (pending) => pending.length > 0 && card("Waiting for", null, table({
  Step: stepName,
  Kind: (each) => [each.kind, " ", each.stuck && badge("stuck"), each.overdue && badge("overdue")],
  Attempt: (each) => each.attempt || soft("–"),
  Since: (each) => soft(ago(each.since)),
  "Next timer": (each) => soft(each.due ? ago(each.due) : "–"),
  TransactionId: (each) => h("code", {}, each.transaction_id),
}, pending, (each) => `${each.kind} ${each.step} ${each.item} ${each.transaction_id}`));

// A fan-out's timeline can be very long. Its two ends say the most.
function timelineCard(entries, started) {
  const hidden = entries.length - MOST_ROWS;
  const items = (some) => some.map((entry) => timelineItem(entry, started));
  const gap = h("li", {}, h("span"), h("div", { class: "soft" }, `${number(hidden)} more entries, which sagabus show prints`));
  return card("Timeline", null, h("ol", { class: "timeline" },
    hidden > 0 ? [items(entries.slice(0, MOST_ROWS / 2)), gap, items(entries.slice(-MOST_ROWS / 2))] : items(entries)));
}

const timelineItem = (entry, started) =>
  h("li", { class: toneOf(entry.kind) },
    h("span", { title: instant(entry.at) }, `+${duration(Math.max(0, entry.at - started))}`),
    h("div", {},
      h("div", { class: "row" },
        h("b", { class: "toned" }, entry.kind), entry.step && h("b", {}, stepName(entry)), entry.type && h("code", { class: "soft" }, entry.type),
        entry.transaction_id && h("span", { class: "id soft push", title: "TransactionId" }, entry.transaction_id)),
      entry.detail && h("p", {}, entry.detail),
      entry.payload && entry.payload.text !== "{}" && payload(entry.payload.text)));
