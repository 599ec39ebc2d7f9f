// Searching a saga's runs, and repairing all that are found.
import { get, link } from "./api.js";
import { tell } from "./dialog.js";
import { card, empty, field, h, region, select, soft } from "./dom.js";
import { now, plural } from "./format.js";
import { ENDINGS, runTable, UNFINISHED } from "./listing.js";
import { actionButtons, repairAll } from "./repairs.js";

const AGES = [["", "any age"], ["60", "a minute"], ["600", "10 minutes"], ["3600", "an hour"], ["86400", "a day"]];
const PAGE = 50;

export function runs(given, status) {
  const asked = { saga: status.sagas[0], ...given };
  const [results, actions] = [region((page) => page ? resultCard(asked, page) : empty("Asking the trackers…")), region((offered) => offered && bulkButtons(asked))];
  // Without one of these filters, "all" would be mostly runs that have ended.
  const repairable = [...UNFINISHED, "overdue"].includes(asked.status) || !!asked.step;
  results.show(null);
  return {
    title: "Runs",
    every: 3,
    parts: [h("div", { class: "row" }, h("h1", {}, "Runs"), actions), form(asked, status.sagas), results],
    async refresh() {
      const page = await get("runs", { ...filtersOf(asked), after: asked.after, limit: PAGE });
      results.show(page);
      actions.show(repairable && page.runs.length > 0);
    },
  };
}

function filtersOf({ saga, prefix, status, step, version, age }) {
  const overdue = status === "overdue";
  return { saga, prefix, step, version, overdue, status: !overdue && status, started_before: age && now() - 1000 * age };
}

function form(asked, sagas) {
  function search(event) {
    event.preventDefault();
    location.hash = link("runs", Object.fromEntries(new FormData(event.currentTarget)));
  }
  const input = (name) => h("input", { name, defaultValue: asked[name], autocomplete: "off", spellCheck: "false" });
  const statuses = [["", "any"], ...[...UNFINISHED, "overdue", ...ENDINGS].map((name) => [name, name])];
  return h("form", { class: "card row filters", role: "search", submit: search, change: (event) => event.target.matches("select") && search(event) },
    field("Saga", select("saga", sagas.map((name) => [name, name]), asked.saga)),
    field("ProcessId begins with", input("prefix")),
    field("Status", select("status", statuses, asked.status)),
    field("At step", input("step")),
    field("Version", input("version")),
    field("Older than", select("age", AGES, asked.age)),
    h("button", { class: "primary" }, "Search"));
}

function bulkButtons(asked) {
  // The dialog opens only once the runs are listed. Until then a second click would open a second one behind it.
  let asking;
  const open = (action) =>
    (asking ??= repairAll(filtersOf(asked), action)
      .catch((error) => tell("Nothing was sent", h("p", { role: "alert" }, error.message)))
      .finally(() => (asking = undefined)));
  return h("div", { class: "row push" }, actionButtons(" all", open));
}

function resultCard(asked, { runs, after }) {
  if (!runs.length) return h("section", { class: "card" }, empty("No run matches."));
  const why = runs.some((run) => run.stuck) ? ["Why"] : ["Version"];
  return [
    card(plural(runs.length, "run"), soft(after === null ? "by ProcessId" : "by ProcessId, and more follow"),
      runTable(runs, "ProcessId", "Status", "Step", "Started", "Took", ...why)),
    h("div", { class: "row" },
      asked.after && h("a", { class: "button", href: link("runs", { ...asked, after: "" }) }, "First page"),
      after !== null && h("a", { class: "button push", href: link("runs", { ...asked, after }) }, "Next page")),
  ];
}
