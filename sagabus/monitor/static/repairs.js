// The dialogs that repair one run, or all that a search finds.
import { get, path, post } from "./api.js";
import { ask, tell } from "./dialog.js";
import { facts, field, h, select } from "./dom.js";
import { number, plural } from "./format.js";

const ACTIONS = {
  retry: ["Retry", "Ends a pause, and tries whatever is stuck or overdue again now, with a fresh budget of retries."],
  resolve: ["Resolve", "Takes your word for how the step ended, and sends it no more. For a compensation, undo the step by hand first."],
  pause: ["Pause", "Sends nothing more and fires no timer, until a retry or a resolve. Answers are still recorded."],
  cancel: ["Cancel", "Rolls back: every step that was done is compensated. It is refused past the pivot."],
};
const PAGE = 1000;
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
    fields: [choosing && field("What", select("target", choices)), action === "resolve" && mayFail && verdictFields(), reasonFields()],
    submit: (values) => {
      const { step, item } = open[values.target] ?? {};
      return post(`${path("runs", run.saga, run.process_id)}/repair`, { ...repairOf(action, values), step, item });
    },
  });
}

// It touches the very runs that it has shown, not those that match by the time of the click.
export async function repairAll(filters, action) {
  const [verb, text] = ACTIONS[action];
  const { ids, more } = await matching(filters);
  const sample = ids.slice(0, SAMPLE).join("\n") + (ids.length > SAMPLE ? `\n… and ${number(ids.length - SAMPLE)} more` : "");
  const report = { repaired: [], refused: {}, unanswered: {} };
  const progress = h("p", { role: "status" });
  let left = ids;
  await ask({
    title: `${verb} ${plural(ids.length, "run")} of ${filters.saga}`, confirm: `${verb} ${plural(ids.length, "run")}`,
    text: text + (more ? " More runs match: these are the first. The command line takes any number." : ""),
    fields: [h("pre", {}, sample), action === "resolve" && verdictFields(), reasonFields(), progress],
    submit: async (values) => {
      const repair = { ...repairOf(action, values), step: action === "resolve" ? filters.step : undefined };
      while (left.length && !Object.keys(report.unanswered).length) {
        const part = await post(path("repairs", filters.saga), { ids: left.slice(0, PAGE), repair });
        report.repaired.push(...part.repaired);
        Object.assign(report.refused, part.refused);
        Object.assign(report.unanswered, part.unanswered);
        left = [...part.unsent, ...left.slice(PAGE)];
        progress.textContent = `${number(ids.length - left.length)} of ${number(ids.length)} sent.`;
      }
    },
  });
  if (left !== ids) showReport(report, left);
}

async function matching(filters) {
  const ids = [];
  let after = "";
  while (after !== null && ids.length < MOST_AT_ONCE) {
    const page = await get("runs", { ...filters, after, limit: PAGE });
    ids.push(...page.runs.map((run) => run.process_id));
    after = page.after;
  }
  return { ids, more: after !== null };
}

function showReport({ repaired, refused, unanswered }, unsent) {
  const some = (reasons) => reasons.length > 0 && [number(reasons.length), h("pre", {}, reasons.slice(0, SAMPLE).join("\n"))];
  tell(`${plural(repaired.length, "run")} repaired`, facts({
    Refused: some(Object.values(refused)),
    Unanswered: some(Object.entries(unanswered).map(([id, why]) => `${id}: ${why}`)),
    "Left alone": unsent.length > 0 && number(unsent.length),
  }));
}

const verdictFields = () => [
  field("As", select("verdict", [["done", "done: it happened"], ["failed", "failed: it did not, and changed nothing"]])),
  field("The answer as JSON, if later steps need one", h("textarea", { name: "answer", rows: 2, spellcheck: "false" })),
  field("The answer's type, if the step has several", h("input", { name: "type" })),
];

const reasonFields = () => [
  field("Why (kept in the timeline)", h("input", { name: "why", required: true, maxlength: 1000, autocomplete: "off", autofocus: true })),
  field("Your name", h("input", { name: "who", maxlength: 200, value: localStorage.getItem("who") })),
];

function repairOf(action, { why, who, verdict, answer, type }) {
  localStorage.setItem("who", who);
  return { action, why, who, verdict, answer: answer?.trim() ? { type, text: answer } : null };
}
