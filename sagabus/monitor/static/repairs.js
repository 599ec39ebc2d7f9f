// The dialogs that repair one run, or all that a search finds.
import { path, post } from "./api.js";
import { caller } from "./caller.js";
import { ask } from "./dialog.js";
import { checkbox, facts, field, h, region, select } from "./dom.js";
import { number, plural } from "./format.js";
import { matching, places, stepName } from "./listing.js";
import { report } from "./repair-report.js";

const ACTIONS = {
  retry: ["Retry", "Ends a pause, and tries whatever is stuck or overdue again now, with a fresh budget of retries."],
  resolve: ["Resolve", "Takes your word for how the step ended, and sends it no more. For a compensation, undo the step by hand first."],
  pause: ["Pause", "Sends nothing more and fires no timer, until a retry or a resolve. Answers are still recorded."],
  cancel: ["Cancel", "Rolls back: every step that was done is compensated. It is refused past the pivot. While the pivot is open it waits, and is too late if that succeeds."],
};
// Each ProcessId is sent twice and may have 512 bytes, and a request has a limit.
const SENT_AT_ONCE = 250;

// A scheduled run has done nothing yet, so it has no step to resolve.
const BEFORE_START = {
  retry: "Ends a pause. The run starts at its time, or now if that has passed.",
  pause: "Keeps the run from starting, until a retry.",
  cancel: "The run never starts. Its ProcessId stays taken.",
};

const wording = (action, status) => [ACTIONS[action][0], (status === "scheduled" && BEFORE_START[action]) || ACTIONS[action][1]];

export const actionButtons = (suffix, open, status, primary) =>
  Object.keys(status === "scheduled" ? BEFORE_START : ACTIONS).map((action) =>
    h("button", { key: action, class: action === primary && "primary", click: () => open(action) }, ACTIONS[action][0] + suffix));

// The page behind a dialog goes on changing, so the dialog itself says where the run was when it opened.
export function repairRun(run, action, me) {
  const [verb, text] = wording(action, run.status);
  const open = run.pending.toSorted((a, b) => !!b.stuck - !!a.stuck);
  const choices = open.map((each, index) => [index, `${stepName(each)} (${each.kind})`]);
  // With a fault and no stuck transaction, the tracker knows what there is to resolve.
  const choosing = action === "resolve" && open.length > 0 && (!run.stuck || open[0].stuck);
  const mayFail = !open.length || open.some((each) => each.kind !== "compensation");
  return ask({
    title: `${verb} ${run.process_id}`, text, confirm: `${verb} this run`,
    fields: [places([run]), choosing && field("What", select("target", choices)), action === "resolve" && mayFail && verdictFields(), reasonFields(me)],
    submit: (values) => {
      const { step, item } = open[values.target] ?? {};
      return post(`${path("runs", run.saga, run.process_id)}/repair`, { ...repairOf(action, values), step, item, seen: run.revision });
    },
  });
}

// It touches the very runs that it has shown, as they were then, and not those that match by the time of the click.
// `said` gives the filters in the words of the form.
export async function repairAll(filters, said, action) {
  const [verb, text] = wording(action, filters.status);
  const step = action === "resolve" ? filters.step : undefined;
  if (action === "resolve" && !step) {
    throw new Error('These runs may be at different steps, so resolving them all needs a step. Fill in "At step".');
  }
  const [{ runs, more }, me] = await Promise.all([matching(filters), caller()]);
  if (!runs.length) throw new Error("No run matches this filter.");
  const byId = new Map(runs.map((run) => [run.process_id, run]));
  const sent = { runs: [], refused: [], unanswered: [] };
  const progress = region((text) => h("p", { role: "status" }, text));
  let left = [...byId.keys()];
  async function submit(values) {
    const asked = { repair: { ...repairOf(action, values), step }, include_paused: !!values.paused };
    while (left.length && !sent.unanswered.length) {
      progress.show(`Sending: ${number(runs.length - left.length)} of ${number(runs.length)} so far. A report follows.`);
      const part = await send(filters.saga, asked, left.slice(0, SENT_AT_ONCE).map((id) => byId.get(id))).finally(() => progress.show(""));
      sent.runs.push(...part.repaired.map((id) => byId.get(id)));
      sent.refused.push(...Object.values(part.refused));
      sent.unanswered.push(...Object.entries(part.unanswered).map(([id, why]) => `${id}: ${why}`));
      left = [...part.unsent, ...left.slice(SENT_AT_ONCE)];
    }
  }
  await ask({
    title: `${verb} ${plural(runs.length, "run")} of ${filters.saga}`, confirm: `${verb} ${plural(runs.length, "run")}`, submit,
    text: `${text} A run that moves on before you confirm is left alone.`
      + (more ? " More runs match: these are the first. The command line takes any number." : ""),
    fields: [
      h("section", { class: "filter" }, h("b", {}, "Filter"), facts(said)),
      h("pre", { class: "short" }, runs.map((run) => `${run.process_id} at ${run.steps.join(", ") || "no step"}`).join("\n")),
      places(runs), action !== "pause" && pausedField(runs), action === "resolve" && verdictFields(), reasonFields(me), progress,
    ],
  });
  if (left.length < runs.length) report(action, filters, { ...sent, unsent: left.length });
}

function send(saga, asked, runs) {
  const ids = runs.map((run) => run.process_id);
  const seen = Object.fromEntries(runs.map((run) => [run.process_id, run.revision]));
  return post(path("repairs", saga), { ...asked, ids, seen }).catch((error) => {
    // Only a refusal tells that nothing was done.
    if (error.status >= 400 && error.status < 500) throw error;
    return { repaired: [], refused: {}, unanswered: Object.fromEntries(ids.map((id) => [id, error.message])), unsent: [] };
  });
}

const pausedField = (runs) =>
  checkbox("paused", `Include paused runs (${number(runs.filter((run) => run.paused).length)}), which somebody may be mending by hand`);

const verdictFields = () => [
  field("As", select("verdict", [["done", "done: it happened"], ["failed", "failed: it did not, and changed nothing"]])),
  field("The answer as JSON, if later steps need one", h("textarea", { name: "answer", rows: 2, spellCheck: "false" })),
  field("The answer's type, if the step has several", h("input", { name: "type" })),
];

// A name that the monitor has verified is the one that it records.
export const reasonFields = (me, where = "in the timeline", required = true) => [
  field(`Why (kept ${where})`, h("input", {
    name: "why", required, pattern: ".*\\S.*", title: "Give a reason.", maxlength: 1000, autocomplete: "off", autofocus: true,
  })),
  !me.who && field("Your name", h("input", { name: "who", maxlength: 200, defaultValue: localStorage.getItem("who") })),
];

export function signature({ why, who }) {
  if (who !== undefined) localStorage.setItem("who", who);
  return { why: why.trim(), who };
}

function repairOf(action, { verdict, answer, type, ...reason }) {
  return { action, ...signature(reason), verdict, answer: answer?.trim() ? { type, text: answer } : null };
}
