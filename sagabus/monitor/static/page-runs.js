// Searching a saga's runs, and repairing all that are found.
import { get, link } from "./api.js";
import { caller, mayRepair } from "./caller.js";
import { tell } from "./dialog.js";
import { card, empty, field, h, region, select, soft } from "./dom.js";
import { now, plural } from "./format.js";
import { ENDINGS, needsPerson, pager, runTable, UNFINISHED } from "./listing.js";
import { actionButtons, repairAll } from "./repairs.js";
import { silence } from "./silence.js";

const AGES = [["", "any age"], ["60", "a minute"], ["600", "10 minutes"], ["3600", "an hour"], ["86400", "a day"]];
// The form offers these as statuses, but the API has a filter for each.
const MARKS = ["overdue", "failing", "paused"];
const LABELS = { search: "ProcessId or indexed value", prefix: "ProcessId begins with", status: "Status", step: "At step", version: "Version", age: "Older than" };
const WHERE = "where.";
const PAGE = 50;

const indexedOf = (asked) => Object.entries(asked).filter(([name]) => name.startsWith(WHERE));
const labelOf = (name) => LABELS[name] ?? name.slice(WHERE.length);
const typedIn = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
// Without one of these filters, "all" would be mostly runs that have ended.
const isRepairable = ({ status, step }) => ["scheduled", ...UNFINISHED, ...MARKS].includes(status) || !!step;

export function runs(given, status) {
  const asked = { saga: status.sagas[0], status: MARKS.find((mark) => given[mark] === "true"), ...given };
  const [results, actions] = [region((page) => resultCard(asked, page)), region((offered) => offered && bulkButtons(asked.status))];
  const filters = region((index) => form(asked, status.sagas, index));
  const [silent, during] = silence(asked.saga);
  filters.show([]);
  results.show(null);
  return {
    title: "Runs",
    every: 3,
    parts: [h("div", { class: "row title" }, h("h1", {}, "Runs"), actions), filters, silent, results],
    async refresh() {
      const [page, me] = await Promise.all([during(get("runs", { ...filtersOf(asked), after: asked.after, limit: PAGE })), caller()]);
      filters.show(page.index);
      results.show(page);
      actions.show(mayRepair(me) && isRepairable(asked) && page.runs.length > 0);
    },
  };
}

function filtersOf(asked) {
  const { saga, search, prefix, status, step, version, age } = asked;
  return {
    saga, search, prefix, step, version, started_before: age && now() - 1000 * age,
    ...(MARKS.includes(status) ? { [status]: true } : { status }), ...Object.fromEntries(indexedOf(asked)),
  };
}

function form(asked, sagas, index) {
  function search(event) {
    event.preventDefault();
    const typed = typedIn(event.currentTarget);
    // Another saga indexes other fields.
    if (typed.saga !== asked.saga) for (const [name] of indexedOf(typed)) delete typed[name];
    location.hash = link("runs", typed);
  }
  const input = (name) => field(labelOf(name), h("input", { name, defaultValue: asked[name], autocomplete: "off", spellCheck: "false" }), name);
  const statuses = [["", "any"], ...["scheduled", ...UNFINISHED, ...MARKS, ...ENDINGS].map((name) => [name, name])];
  const indexed = new Set([...index.map((name) => WHERE + name), ...indexedOf(asked).map(([name]) => name)]);
  return h("form", { id: "filters", class: "card row filters", submit: search, change: (event) => event.target.matches("select") && search(event) },
    field("Saga", select("saga", sagas.map((name) => [name, name]), asked.saga)),
    asked.search && input("search"),
    input("prefix"),
    [...indexed].map(input),
    field(LABELS.status, select("status", statuses, asked.status)),
    input("step"),
    input("version"),
    field(LABELS.age, select("age", AGES, asked.age)),
    h("button", { class: "primary" }, "Search"));
}

// What the form says counts, whether or not it has been searched for.
async function repairTyped(action) {
  const { saga, ...typed } = typedIn(document.querySelector("#filters"));
  if (!isRepairable(typed)) throw new Error('This filter matches runs that have ended. Choose a status, or fill in "At step".');
  const said = Object.entries({ ...typed, age: typed.age && new Map(AGES).get(typed.age) }).map(([name, value]) => [labelOf(name), value]);
  await repairAll(filtersOf({ saga, ...typed }), Object.fromEntries(said), action);
}

function bulkButtons(status) {
  // The dialog opens only once the runs are listed. Until then a second click would open a second one behind it.
  let asking;
  const open = (action) =>
    (asking ??= repairTyped(action)
      .catch((error) => void tell("Nothing was sent", h("p", { role: "alert" }, error.message)))
      .finally(() => (asking = undefined)));
  return h("div", { class: "row push" }, actionButtons(" all", open, status));
}

function resultCard(asked, page) {
  if (!page) return h("p", { class: "empty waiting" }, "Asking the trackers…");
  const { runs, after } = page;
  if (!runs.length) return h("section", { class: "card" }, empty("No run matches.", indexedOf(asked).some(([, value]) => value) && " Capitals count in an indexed value here, but not in the search box."));
  return [
    card(plural(runs.length, "run"), soft(after === null ? "by ProcessId" : "by ProcessId, and more follow"),
      runTable(runs, "ProcessId", "Status", "Step", "Started", ...(runs.some(needsPerson) ? ["Why"] : ["Took", "Version"]))),
    pager("runs", asked, after),
  ];
}
