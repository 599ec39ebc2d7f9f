// One saga: its counts, its graph with the runs at each step, and its charts.
import { get, link, path } from "./api.js";
import { chartCard, COMPENSATION, LATENCY, RATES } from "./chart.js";
import { counter } from "./counts.js";
import { card, empty, h, region, soft } from "./dom.js";
import { number } from "./format.js";
import { graph } from "./graph.js";
import { ENDINGS, runTable, tiles, UNFINISHED } from "./listing.js";

const WINDOWS = { 60: "1 min", 300: "5 min", 900: "15 min", 3600: "1 h" };
const TROUBLES = { stuck: "Stuck lately", overdue: "Overdue lately", failing: "Failing lately", paused: "Paused lately" };
const SHOWN = 4;

export function saga({ saga, seconds = "300" }) {
  const numbers = region((counts) => tiles(saga, counts, ["scheduled", ...UNFINISHED, "overdue", ...ENDINGS]));
  const related = region((graphs) => relatedLinks(saga, graphs));
  const drawn = region((graphs, at) => graphCards(saga, graphs, at));
  const charts = region((series) => h("div", { class: "columns" }, [RATES, LATENCY, COMPENSATION].map((kind) => chartCard(kind, series))));
  const lists = region((latest) => [Object.keys(TROUBLES).map((status) => troubleCard(saga, status, latest[status])), endedCard(latest.ended)]);
  const windows = Object.entries(WINDOWS).map(([value, label]) =>
    h("a", { class: "button", href: link("saga", { saga, seconds: value }), "aria-current": value === seconds && "true" }, label));
  const count = counter(saga);
  return {
    title: saga,
    parts: [h("div", { class: "row" }, h("h1", {}, saga), related, h("div", { class: "row push" }, windows)), numbers, drawn, charts, lists],
    async refresh() {
      const about = await get(path("sagas", saga), { seconds });
      numbers.show(count(about.counts));
      related.show(about.graphs);
      drawn.show(about.graphs, [...about.at_step, ...about.overdue_at_step.map((each) => ({ ...each, status: "overdue" }))]);
      charts.show(about.throughput);
      lists.show(about.latest);
    },
  };
}

function relatedLinks(saga, graphs) {
  const steps = graphs.flatMap((each) => each.steps);
  const item = (label, page, parameters) => h("a", { key: label, class: "button", href: link(page, parameters) }, label);
  return graphs.length > 0 && h("div", { class: "row related" },
    item("Schedules", "schedules", { saga }),
    steps.some((step) => step.key) && item("Unmatched events", "unmatched", { saga }),
    [...new Set(steps.map((step) => step.lock).filter(Boolean))].map((lock) => item(`Keys of ${lock}`, "locks", { lock })));
}

// The newest version, and any older one that still has runs.
function graphCards(saga, graphs, atStep) {
  if (!graphs.length) return card("Steps", null, empty("This saga has not been deployed yet. Start it with ", h("code", {}, "sagabus run"), "."));
  return graphs.filter(({ line }, index) => index === 0 || atStep.some((each) => each.line === line)).map((each) =>
    h("div", { key: each.line }, card("Runs at each step", soft(`version ${each.line}, started by `, h("code", {}, each.start)), graph(each, ({ name }) => {
      const here = atStep.filter((count) => count.line === each.line && count.step === name);
      const marks = ["stuck", "overdue", "compensating", "running"].flatMap((status) =>
        here.filter((count) => count.status === status).map(({ runs }) => [status, `${number(runs)} ${status}`]));
      return { marks: marks.length ? marks : [["idle", "no runs"]], href: link("runs", { saga, step: name, version: each.line }) };
    }))));
}

const troubleCard = (saga, status, runs) => runs.length > 0 &&
  card(TROUBLES[status], h("a", { class: "push", href: link("runs", { saga, status }) }, `All ${status} runs`),
    runTable(runs.slice(0, SHOWN), "ProcessId", "Status", "Step", "Started", ...(status === "stuck" ? ["Why"] : [])));

const endedCard = (runs) =>
  card("Ended lately", null, runs.length ? runTable(runs, "ProcessId", "Status", "Version", "Ended", "Took") : empty("No run has ended yet."));
