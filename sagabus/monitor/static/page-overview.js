// Every saga at a glance, after whatever needs a person.
import { get, link } from "./api.js";
import { chart, legend, RATES } from "./chart.js";
import { body, callout, card, h, region, soft } from "./dom.js";
import { plural } from "./format.js";
import { runTable, tiles, UNFINISHED } from "./listing.js";

const SHOWN_PER_SAGA = 4;

export function overview() {
  const [trouble, cards] = [region(attention), region((sagas) => h("div", { class: "columns sagas" }, sagas.map(sagaCard)))];
  return {
    title: "Overview",
    parts: [h("h1", {}, "Overview"), trouble, cards],
    async refresh() {
      const { sagas } = await get("sagas");
      const latest = sagas.flatMap((saga) => [...saga.latest.stuck, ...saga.latest.overdue].slice(0, SHOWN_PER_SAGA));
      const total = (status) => sagas.reduce((sum, saga) => sum + saga.counts[status], 0);
      trouble.show(latest, total("stuck"), total("overdue"));
      cards.show(sagas.map(({ name, counts, throughput, graphs }) => ({ name, counts, throughput, line: graphs[0]?.line })));
    },
  };
}

function attention(runs, stuck, overdue) {
  if (!runs.length) return callout("good", "Nothing needs a person", soft("No run is stuck or overdue."));
  const said = [stuck && plural(stuck, "stuck run"), overdue && plural(overdue, "overdue run")].filter(Boolean).join(", ");
  return card("Needs a person", soft(said), runTable(runs, "ProcessId", "Saga", "Status", "Step", "Started", "Why"));
}

const sagaCard = ({ name, counts, throughput, line }) =>
  card(h("a", { href: link("saga", { saga: name }) }, name), soft(line ?? "not deployed yet"),
    body(h("div", { class: "stack" },
      tiles(name, counts, UNFINISHED),
      h("div", { class: "row legend" }, RATES.title, legend(RATES, throughput)),
      chart(RATES, throughput, 480))));
