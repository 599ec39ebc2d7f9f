// One run: what is wrong, where it is, and all that has happened.
import { get, link, path } from "./api.js";
import { caller, mayRepair } from "./caller.js";
import { badge, callout, card, foldable, h, region, soft, table } from "./dom.js";
import { ago, clock, day, dayAndClock, duration, HIDDEN, instant, keyText, number, payloadOf, plural, reasonOf } from "./format.js";
import { graph } from "./graph.js";
import { badges, holderLink, stepName } from "./listing.js";
import { actionButtons, repairRun } from "./repairs.js";
import { silence } from "./silence.js";

const REPAIRS = ["retry", "resolve", "pause", "cancel"];
const TONES = {
  running: ["started", "began", "queued", "event", ...REPAIRS],
  good: ["succeeded", "completed"],
  warn: ["retrying", "put off", "overdue", "rolling back", "compensating", "late answer", "refused"],
  bad: ["failed", "unknown", "stuck"],
  compensated: ["undone", "compensated", "partial"],
};
const SETTLING = ["began", "succeeded", "failed", "unknown", "undone", "skipped"];
const MOST_ROWS = 500;

const toneOf = (kind) => Object.keys(TONES).find((tone) => TONES[tone].includes(kind)) ?? "idle";
// A repair's entry reads "by WHO: WHY", and may lack either part.
function detailOf({ kind, detail }) {
  if (!REPAIRS.includes(kind) || detail === HIDDEN) return detail;
  return /: \s*\S/.test(detail) ? detail.replace(/^: /, "") : `${detail} (no reason was given)`.trim();
}

const wishOf = (cause) => (cause.kind === "cancelled" ? "cancel" : "rollback");

export function run({ saga, id }, { sagas }) {
  let latest, graphs, me;
  const head = region((run, offered) => heading(run, offered && ((action) => repairRun(latest, action, me))));
  const [summary, drawn, open, held, story] = [callouts, graphCard, pendingCard, locksCard, timelineCard].map((draw) => region(draw));
  const [silent, during] = silence(saga);
  return {
    title: id,
    parts: [head, silent, summary, drawn, open, held, story],
    async refresh() {
      [latest, me] = await Promise.all([during(get(path("runs", saga, id))), caller()]);
      const { timeline, pending, entries, ...rest } = latest;
      // A run can be read and repaired while the table, which has the graphs, is recovering.
      graphs ??= (await get(path("sagas", saga)).catch(() => ({}))).graphs;
      head.show(rest, mayRepair(me));
      summary.show(latest);
      drawn.show(latest, graphs?.find(({ line }) => latest.version.startsWith(`${line}.`)));
      open.show(pending, sagas);
      held.show(latest.locks);
      story.show(timeline, latest.started);
    },
  };
}

function heading(run, repair) {
  const over = run.ended && !run.stuck && !run.steps.length;
  const indexed = Object.entries(run.indexed ?? {}).map(([name, value]) =>
    h("span", { key: name }, soft(name), " ", h("a", { class: "id", href: link("runs", { saga: run.saga, [`where.${name}`]: value }) }, value)));
  return h("div", { class: "row" },
    h("div", { class: "about" },
      h("div", { class: "row" }, h("h1", {}, run.process_id),
        h("span", { id: "status" }, badges(run), run.pending_cause && badge(`${wishOf(run.pending_cause)} pending`, "warn"))),
      soft(h("a", { href: link("saga", { saga: run.saga }) }, run.saga), ` ${run.version} · ${run.status === "scheduled" ? "starts" : "started"} ${dayAndClock(run.started)} (`, ago(run.started), ")",
        run.ended ? ` · ended ${dayAndClock(run.ended)}, after ${duration(run.ended - run.started)}` : "",
        run.kept_events ? ` · keeps ${plural(run.kept_events, "event")} for later` : ""),
      indexed.length > 0 && h("div", { class: "row indexed" }, indexed)),
    repair && !over && h("div", { class: "row push" }, actionButtons("", repair, run.status, run.stuck && "retry")));
}

function callouts({ stuck, advice, failing, paused, cause, pending_cause: wish, pivot, result, timeline, pending }) {
  const last = (wanted) => timeline.findLast(({ kind }) => kind === wanted);
  const [pause, cancel] = [paused && last("pause"), last("cancel")];
  const cameTooLate = cancel && !wish && !last("rolling back");
  const overdue = pending.filter((each) => each.overdue && !each.stuck);
  const all = [
    wish && callout("warn", `The ${wishOf(wish)} is pending on ${pivot}`,
      h("p", {}, `That step is the pivot. It has been sent, and cannot be undone. If it succeeds, the run goes on and the ${wishOf(wish)} comes too late. If it fails, the run rolls back.`),
      soft(reasonOf(wish.message))),
    cameTooLate && callout("bad", "The cancel came too late",
      h("p", {}, `It was asked for at ${dayAndClock(cancel.at)}, but the pivot had been sent and then succeeded. The run went on, and nothing was undone.`)),
    stuck && callout("stuck", "Why it is stuck", h("p", {}, reasonOf(stuck)), soft(advice)),
    failing && callout("failing", "Why it is failing", h("p", {}, reasonOf(last("retrying")?.detail ?? "")), soft("It is tried again by itself, until its retries run out.")),
    pause && callout("paused", "Why it is paused", h("p", {}, reasonOf(detailOf(pause))), soft(`Since ${dayAndClock(pause.at)}. A retry ends the pause.`)),
    overdue.length > 0 && callout("overdue", "Why it is overdue",
      h("p", {}, `${stepName(overdue[0])} has ${overdue[0].lock ? "waited for its key" : "had no answer"} since ${dayAndClock(overdue[0].since)}.`, overdue.length > 1 && ` ${number(overdue.length - 1)} more are late too.`)),
    cause && callout("warn", `What first went wrong: ${cause.kind}${cause.step && ` at ${cause.step}`}`,
      h("p", {}, reasonOf(cause.message) || "No reason was given."), cause.payload && payloadOf(cause.payload)),
    result && callout("good", "Result", payloadOf(result)),
  ];
  return all.some(Boolean) && h("div", { class: "columns" }, all);
}

function graphCard(run, drawing) {
  const last = new Map(run.timeline.filter(({ kind }) => SETTLING.includes(kind)).map(({ step, kind }) => [step, kind]));
  function mark({ name }) {
    const open = run.pending.filter(({ step }) => step === name);
    const undoing = open.some(({ kind }) => kind === "compensation");
    if (open.some(({ stuck }) => stuck)) return ["stuck", undoing ? "stuck undoing" : "stuck"];
    if (open.length) return undoing ? ["compensating", "being undone"] : open.some(({ overdue }) => overdue) ? ["overdue", "overdue"] : ["running", open[0].lock ? "waits for its key" : "in progress"];
    if (run.stuck && run.steps.includes(name)) return ["stuck", "stuck"];
    if (last.get(name) === "began") return ["idle", "given up"];
    return last.has(name) ? [toneOf(last.get(name)), last.get(name)] : ["idle", "not reached"];
  }
  return drawing && card("Steps", null, graph(drawing, (step) => ({ marks: [mark(step)] })));
}

const lockLink = ({ lock, key }) => h("a", { href: link("locks", { lock, prefix: key !== HIDDEN && key }) }, lock);

const keyColumns = (pending, sagas) => ({
  ...(pending.some(({ lock }) => lock) && {
    Key: (each) => (each.lock ? [keyText(each.key), soft(" of "), lockLink(each)] : soft("–")),
    "Held by": (each) => (each.holder ? holderLink(each.holder, sagas) : soft(each.lock ? "not known just now" : "–")),
  }),
  ...(pending.some(({ lock, key }) => key && !lock) && { "Event with": (each) => (each.key && !each.lock ? keyText(each.key) : soft("–")) }),
});

// A run never takes a key twice, but a viewer sees all keys alike.
const locksCard = (locks = []) => locks.length > 0 && card("Held keys", soft("until the run has ended"),
  table({ Key: (each) => keyText(each.key), Lock: lockLink }, locks.map((each, index) => ({ ...each, index })), (each) => each.index));

const pendingCard = (pending, sagas) => pending.length > 0 && card("Waiting for", null, table({
  Step: (each) => h("span", { class: "clip" }, foldable(stepName(each))),
  Kind: (each) => [each.kind, " ", each.stuck && badge("stuck"), each.overdue && badge("overdue")],
  ...keyColumns(pending, sagas),
  Attempt: (each) => each.attempt || soft("–"),
  Since: (each) => soft(clock(each.since), ", ", ago(each.since)),
  "Next timer": (each) => soft(each.due ? [clock(each.due), ", ", ago(each.due)] : "–"),
  ...(pending.some((each) => each.transaction_id) && { TransactionId: (each) => h("code", { class: "clip" }, each.transaction_id) }),
}, pending, (each) => `${each.kind} ${each.step} ${each.item} ${each.transaction_id}`));

// A fan-out's timeline can be very long. Its two ends say the most.
function timelineCard(entries, started) {
  const hidden = entries.length - MOST_ROWS;
  const items = withUndoing(entries).map((entry, index) =>
    (index < MOST_ROWS / 2 || index >= MOST_ROWS / 2 + hidden) && timelineItem(entry, index, entries[index - 1], started));
  const gap = h("li", { key: "gap" }, h("span"), h("div", { class: "soft" }, `${number(hidden)} more entries, which sagabus show prints`));
  return card("Timeline", null, h("ol", { class: "timeline" }, hidden > 0 ? items.toSpliced(MOST_ROWS / 2, hidden, gap) : items));
}

// An entry names only its step, so a refund that is tried again would read as another charge.
function withUndoing(entries) {
  const open = new Set();
  return entries.map((entry) => {
    if (entry.kind === "compensating") open.add(stepName(entry));
    if (entry.kind === "undone") open.delete(stepName(entry));
    return { ...entry, undoing: entry.kind !== "compensating" && open.has(stepName(entry)) && entry.kind !== "late answer" };
  });
}

const timelineItem = (entry, key, previous, started) =>
  h("li", { key, class: toneOf(entry.kind) },
    h("span", { title: instant(entry.at) },
      previous && day(previous.at) !== day(entry.at) && h("b", {}, day(entry.at)),
      h("span", { class: "clock" }, clock(entry.at)), `${entry.at < started ? "−" : "+"}${duration(Math.abs(entry.at - started))}`),
    h("div", {},
      h("div", { class: "row" },
        h("b", { class: "toned" }, entry.kind), entry.undoing && soft("the compensation of"), entry.step && h("b", {}, stepName(entry)), entry.type && h("code", { class: "soft" }, entry.type),
        entry.transaction_id && h("span", { class: "id soft push", title: "TransactionId" }, entry.transaction_id)),
      detailOf(entry) && h("p", {}, detailOf(entry)),
      entry.payload && entry.payload.text !== "{}" && payloadOf(entry.payload)));
