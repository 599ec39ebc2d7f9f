// One saga: its counts, its graph with the runs at each step, and its charts.
import { get, link, path } from "./api.js";
import { chartCard, COMPENSATION, LATENCY, RATES } from "./chart.js";
import { card, empty, h, region, soft } from "./dom.js";
import { number } from "./format.js";
import { graph } from "./graph.js";
import { ENDINGS, runTable, tiles, UNFINISHED } from "./listing.js";

const WINDOWS = { 60: "1 min", 300: "5 min", 900: "15 min", 3600: "1 h" };
// Counting costs each tracker a transaction.
const COUNT_EVERY = 3;

export function saga({ saga, seconds = "300" }) {
  const numbers = region((counts) => tiles(saga, counts, [...UNFINISHED, "overdue", ...ENDINGS]));
  const drawn = region((graphs, at) => graphCards(saga, graphs, at));
  const charts = region((series) => h("div", { class: "columns" }, [RATES, LATENCY, COMPENSATION].map((kind) => chartCard(kind, series))));
  const [stuck, ended] = [region((runs) => stuckCard(saga, runs)), region(endedCard)];
  const windows = Object.entries(WINDOWS).map(([value, label]) =>
    h("a", { class: "button", href: link("saga", { saga, seconds: value }), "aria-current": value === seconds && "true" }, label));
  let [stored, counting, turn] = [{}, null, 0];
  return {
    title: saga,
    parts: [h("div", { class: "row" }, h("h1", {}, saga), h("div", { class: "row push" }, windows)), numbers, drawn, charts, stuck, ended],
    async refresh() {
      // The table has only the latest ended runs. The trackers count them all, but this page must not wait for them.
      if (turn++ % COUNT_EVERY === 0) {
        counting ??= get(path("counts", saga)).catch(() => ({})).then((counts) => ([stored, counting] = [counts, null]));
      }
      const about = await get(path("sagas", saga), { seconds });
      const pick = (counts, statuses) => Object.entries(counts).filter(([status]) => statuses.includes(status));
      numbers.show(Object.fromEntries([...pick(about.counts, [...UNFINISHED, "overdue"]), ...pick(stored, ENDINGS)]));
      drawn.show(about.graphs, about.at_step);
      charts.show(about.throughput);
      stuck.show(about.latest.stuck.slice(0, 4));
      ended.show(about.latest.ended);
    },
  };
}

// The newest version, and any older one that still has runs.
function graphCards(saga, graphs, atStep) {
  if (!graphs.length) return card("Steps", null, empty("This saga has not been deployed yet. Start it with ", h("code", {}, "sagabus run"), "."));
  return graphs.filter(({ line }, index) => index === 0 || atStep.some((each) => each.line === line)).map((each) =>
    card("Runs at each step", soft(`version ${each.line}, started by `, h("code", {}, each.start)), graph(each, ({ name, kind }) => {
      const step = kind === "reaction" ? "reactions" : name;
      const here = atStep.filter((count) => count.line === each.line && count.step === step);
      const marks = ["stuck", "compensating", "running"].flatMap((status) =>
        here.filter((count) => count.status === status).map(({ runs }) => [status, `${number(runs)} ${status}`]));
      return { marks: marks.length ? marks : [["idle", "no runs"]], href: link("runs", { saga, step, version: each.line }) };
    })));
}

const stuckCard = (saga, runs) => runs.length > 0 &&
  card("Stuck lately", h("a", { class: "push", href: link("runs", { saga, status: "stuck" }) }, "All stuck runs"),
    runTable(runs, "ProcessId", "Status", "Step", "Started", "Why"));

const endedCard = (runs) =>
  card("Ended lately", null, runs.length ? runTable(runs, "ProcessId", "Status", "Version", "Started", "Took") : empty("No run has ended yet."));
