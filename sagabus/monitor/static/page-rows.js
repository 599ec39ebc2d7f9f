// A saga's schedules, its unmatched events, and the held keys of a lock.
import { get, link, path, post } from "./api.js";
import { caller, mayRead, maySend } from "./caller.js";
import { ask } from "./dialog.js";
import { card, empty, field, h, region, soft, table } from "./dom.js";
import { ago, dayAndClock, HIDDEN, keyText, number, payloadOf, plural } from "./format.js";
import { holderLink, pager } from "./listing.js";
import { silence } from "./silence.js";

const PAGE = 50;

export const schedules = (asked) => rowsPage("schedules", asked.saga, asked, {
  title: "Schedules", noun: "schedule", by: "name", isOpen: true,
  about: "Each starts one run at each time of its cron line.",
  keyOf: (row) => row.name,
  columns: (me, refresh) => ({
    Name: (row) => h("a", { class: "id clip", title: "Its runs", href: link("runs", { saga: row.saga, prefix: `${row.name}@` }) }, row.name),
    When: (row) => h("span", { class: "clip" }, h("code", {}, row.cron), " ", soft(row.zone)),
    Next: (row) => ago(Date.parse(row.next)),
    Last: (row) => soft(row.last ? ago(Date.parse(row.last)) : "never"),
    Start: (row) => message(row.payload),
    ...(maySend(me) && { "": (row) => h("button", { "aria-label": `Remove ${row.name}`, click: () => remove(row).then(refresh) }, "Remove") }),
  }),
});

export const unmatched = (asked) => rowsPage("unmatched", asked.saga, asked, {
  title: "Unmatched events", noun: "event", by: "value",
  about: "No run has claimed their value. Each is held until one does, or until it expires.",
  columns: () => ({
    Value: (row) => keyText(row.value),
    Field: (row) => h("code", { class: "clip" }, row.field),
    Came: (row) => soft(ago(row.since)),
    Expires: (row) => soft(ago(row.expires)),
    Event: (row) => message(row.payload),
  }),
});

export const locks = (asked, { sagas }) => rowsPage("locks", asked.lock, asked, {
  title: "Held keys", noun: "key", by: "key",
  about: "A run holds a key until it has ended. To free one, repair or cancel its holder.",
  columns: () => ({
    Key: (row) => keyText(row.key),
    Holder: (row) => holderLink(row, sagas),
    Since: (row) => soft(ago(row.since)),
    Waiting: (row) => (row.waiting ? plural(row.waiting, "run") : soft("nobody")),
  }),
});

const message = (payload) => h("div", { class: "wrap whole" }, h("code", { class: "soft" }, payload.type), payload.text !== "{}" && payloadOf(payload));

const remove = ({ saga, name, next }) => ask({
  title: `Remove the schedule ${name}`, confirm: "Remove this schedule",
  text: `It then starts no more runs of ${saga}. Its next time was to be ${dayAndClock(Date.parse(next))}. Runs that have started go on.`,
  submit: () => post(`${path("schedules", saga, name)}/remove`, {}),
});

// `route` names both the page and its list in the API. Unless the kind `isOpen`, its rows are sorted by a part of a payload.
function rowsPage(route, service = "", asked, kind) {
  const filter = region((offered) => offered && form(route, asked, kind));
  // After a removal the list is read at once. Should that fail, the next regular refresh says why.
  const results = region((page, me) => resultCard(route, asked, kind, page, me && kind.columns(me, () => refresh().catch(() => {}))));
  const [silent, during] = silence(service, `its ${kind.title.toLowerCase()} cannot be listed`);
  async function refresh() {
    const [page, me] = await Promise.all([during(get(path(route, service), { prefix: asked.prefix, after: asked.after, limit: PAGE })), caller()]);
    filter.show(kind.isOpen || mayRead(me));
    results.show(page, me);
  }
  results.show(null);
  const owner = asked.lock ? service : h("a", { href: link("saga", { saga: service }) }, service);
  return {
    title: `${kind.title} of ${service}`,
    every: 3,
    parts: [h("div", { class: "about" }, h("h1", {}, `${kind.title} of `, owner), soft(kind.about)), filter, silent, results],
    refresh,
  };
}

function form(route, asked, { by }) {
  function search(event) {
    event.preventDefault();
    location.hash = link(route, { ...asked, after: "", prefix: event.currentTarget.prefixed.value.trim() });
  }
  return h("form", { class: "card row filters", submit: search },
    field(`The ${by} begins with`, h("input", { name: "prefixed", defaultValue: asked.prefix, autocomplete: "off", spellCheck: "false" })),
    h("button", { class: "primary" }, "Search"));
}

function resultCard(route, asked, { title, noun, by, keyOf = (row) => row.id }, page, columns) {
  if (!page) return h("p", { class: "empty waiting" }, "Asking…");
  const { after, total } = page;
  const rows = page.rows.map((row, index) => ({ ...row, id: row.cursor === HIDDEN ? index : row.cursor }));
  if (!rows.length) return h("section", { class: "card" }, empty(total ? `None of the ${number(total)} matches.` : `There are no ${title.toLowerCase()}.`));
  return [
    card(plural(rows.length, noun), soft(rows.length < total && `of ${number(total)}, `, `by ${by}`), table(columns, rows, keyOf)),
    after === HIDDEN ? soft("The rest are hidden: your role may not read payloads.") : pager(route, asked, after),
  ];
}
