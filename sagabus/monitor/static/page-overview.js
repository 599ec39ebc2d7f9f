// Every saga at a glance, after whatever needs a person.
import { get, link } from "./api.js";
import { attention, findings } from "./attention.js";
import { chart, legend, RATES } from "./chart.js";
import { counter } from "./counts.js";
import { body, card, h, region, soft } from "./dom.js";
import { number } from "./format.js";
import { ENDINGS, tiles, UNFINISHED } from "./listing.js";

export function overview(_, status) {
  const [trouble, cards] = [region(attention), region((sagas) => h("div", { class: "columns sagas" }, sagas.map(sagaCard)))];
  const counters = new Map(status.sagas.map((name) => [name, counter(name)]));
  let sagas = [];
  return {
    title: "Overview",
    listsServices: true,
    parts: [h("h1", {}, "Overview"), trouble, cards],
    async refresh() {
      ({ sagas } = await get("sagas"));
      trouble.show(...findings(sagas, true));
      cards.show(sagas.map(({ name, counts, throughput, graphs }) =>
        ({ name, counts: counters.get(name)?.(counts) ?? {}, throughput, line: graphs[0]?.line })));
    },
    expire: () => trouble.show(...findings(sagas, false)),
  };
}

const sagaCard = ({ name, counts, throughput, line }) =>
  card(h("a", { href: link("saga", { saga: name }) }, name), [
    soft(line ?? "not deployed yet"),
    counts.scheduled > 0 && h("a", { class: "push", href: link("runs", { saga: name, status: "scheduled" }) }, `${number(counts.scheduled)} scheduled`),
  ],
    body(h("div", { class: "stack" },
      tiles(name, counts, [...UNFINISHED, ...ENDINGS]),
      h("div", { class: "row legend" }, RATES.title, legend(RATES, throughput)),
      chart(RATES, throughput, 480))));
