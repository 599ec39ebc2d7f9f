// The dialogs that repair one run, or all that a search finds.
import { get, path, post } from "./api.js";
import { ask, tell } from "./dialog.js";
import { badge, checkbox, field, h, region, select, soft, wrapped } from "./dom.js";
import { number, plural } from "./format.js";

const ACTIONS = {
  retry: ["Retry", "Ends a pause, and tries whatever is stuck or overdue again now, with a fresh budget of retries."],
  resolve: ["Resolve", "Takes your word for how the step ended, and sends it no more. For a compensation, undo the step by hand first."],
  pause: ["Pause", "Sends nothing more and fires no timer, until a retry or a resolve. Answers are still recorded."],
  cancel: ["Cancel", "Rolls back: every step that was done is compensated. It is refused past the pivot."],
};
const PAGE = 1000;
// Each ProcessId is sent twice and may have 512 bytes, and a request has a limit.
const SENT_AT_ONCE = 250;
const MOST_AT_ONCE = 10_000;
const SAMPLE = 5;

export const actionButtons = (suffix, open, primary) =>
  Object.entries(ACTIONS).map(([action, [verb]]) =>
    h("button", { class: action === primary && "primary", click: () => open(action) }, verb + suffix));

export function repairRun(run, action) {
  const [verb, text] = ACTIONS[action];
  const open = run.pending.toSorted((a, b) => !!b.stuck - !!a.stuck);
  const choices = open.map((each, index) => [index, `${each.step}${each.item ? ` item ${each.item}` : ""} (${each.kind})`]);
  // With a fault and no stuck transaction, the tracker knows what there is to resolve.
  const choosing = action === "resolve" && open.length > 0 && (!run.stuck || open[0].stuck);
  const mayFail = !open.length || open.some((each) => each.kind !== "compensation");
  return ask({
    title: `${verb} ${run.process_id}`, text, confirm: `${verb} this run`,
    fields: [places([run]), choosing && field("What", select("target", choices)), action === "resolve" && mayFail && verdictFields(), reasonFields()],
    submit: (values) => {
      const { step, item } = open[values.target] ?? {};
      return post(`${path("runs", run.saga, run.process_id)}/repair`, { ...repairOf(action, values), step, item, seen: run.revision });
    },
  });
}

// It touches the very runs that it has shown, as they were then, and not those that match by the time of the click.
export async function repairAll(filters, action) {
  const [verb, text] = ACTIONS[action];
  const step = action === "resolve" ? filters.step : undefined;
  if (action === "resolve" && !step) {
    throw new Error('These runs may be at different steps, so resolving them all needs a step. Fill in "At step", and search again.');
  }
  const { runs, more } = await matching(filters);
  if (!runs.length) throw new Error("No run matches any longer.");
  const revisions = new Map(runs.map((run) => [run.process_id, run.revision]));
  const ids = [...revisions.keys()];
  const sample = ids.slice(0, SAMPLE).join("\n") + (ids.length > SAMPLE ? `\n… and ${number(ids.length - SAMPLE)} more` : "");
  const report = { repaired: [], refused: [], unanswered: [] };
  const progress = region((text) => h("p", { role: "status" }, text));
  let left = ids;
  await ask({
    title: `${verb} ${plural(ids.length, "run")} of ${filters.saga}`, confirm: `${verb} ${plural(ids.length, "run")}`,
    text: `${text} A run that moves on before you confirm is left alone.`
      + (more ? " More runs match: these are the first. The command line takes any number." : ""),
    fields: [
      h("pre", {}, sample), places(runs), action !== "pause" && pausedField(runs),
      action === "resolve" && verdictFields(), reasonFields(), progress,
    ],
    submit: async (values) => {
      const asked = { repair: { ...repairOf(action, values), step }, include_paused: !!values.paused };
      while (left.length && !report.unanswered.length) {
        const some = left.slice(0, SENT_AT_ONCE);
        const seen = Object.fromEntries(some.map((id) => [id, revisions.get(id)]));
        const part = await post(path("repairs", filters.saga), { ...asked, ids: some, seen });
        report.repaired.push(...part.repaired);
        report.refused.push(...Object.values(part.refused));
        report.unanswered.push(...Object.entries(part.unanswered).map(([id, why]) => `${id}: ${why}`));
        left = [...part.unsent, ...left.slice(SENT_AT_ONCE)];
        progress.show(`${number(ids.length - left.length)} of ${number(ids.length)} sent.`);
      }
    },
  });
  if (left !== ids) showReport(report, left);
}

async function matching(filters) {
  const runs = [];
  let after = "";
  while (after !== null && runs.length < MOST_AT_ONCE) {
    const page = await get("runs", { ...filters, after, limit: PAGE });
    runs.push(...page.runs);
    after = page.after;
  }
  return { runs, more: after !== null };
}

// The page behind a dialog goes on changing, so the dialog itself says where its runs were when it opened.
function places(runs) {
  // A reason begins with what is stuck, which tells a step from its compensation.
  const groups = [...Map.groupBy(runs, (run) => `${run.status} ${run.steps} ${run.stuck.split(":")[0]}`).values()];
  const line = ({ length, 0: run }) =>
    h("div", {}, runs.length > 1 && `${number(length)} `, badge(run.status),
      run.steps.length > 0 && [" at ", h("b", {}, run.steps.join(", "))], run.stuck && wrapped(run.stuck));
  const rest = groups.slice(SAMPLE).flat().length;
  return h("div", { class: "places" }, groups.slice(0, SAMPLE).map(line), rest > 0 && soft(`… and ${number(rest)} elsewhere`));
}

const pausedField = (runs) =>
  checkbox("paused", `Include paused runs (${number(runs.filter((run) => run.paused).length)}), which somebody may be mending by hand`);

function showReport({ repaired, refused, unanswered }, unsent) {
  const listed = (lines, what) =>
    lines.length > 0 && [h("p", {}, `${plural(lines.length, "run")} ${what}:`), h("pre", {}, lines.toSorted().join("\n\n"))];
  tell(`${plural(repaired.length, "run")} repaired`,
    listed(refused, "left alone"),
    listed(unanswered, "unanswered, and may yet be repaired"),
    unsent.length > 0 && h("p", {}, `${plural(unsent.length, "run")} left alone, because a tracker or the monitor went silent.`));
}

const verdictFields = () => [
  field("As", select("verdict", [["done", "done: it happened"], ["failed", "failed: it did not, and changed nothing"]])),
  field("The answer as JSON, if later steps need one", h("textarea", { name: "answer", rows: 2, spellCheck: "false" })),
  field("The answer's type, if the step has several", h("input", { name: "type" })),
];

const reasonFields = () => [
  field("Why (kept in the timeline)", h("input", { name: "why", required: true, maxlength: 1000, autocomplete: "off", autofocus: true })),
  field("Your name", h("input", { name: "who", maxlength: 200, defaultValue: localStorage.getItem("who") })),
];

function repairOf(action, { why, who, verdict, answer, type }) {
  localStorage.setItem("who", who);
  return { action, why, who, verdict, answer: answer?.trim() ? { type, text: answer } : null };
}
