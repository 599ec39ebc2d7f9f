// Dead letters: the work list, and one in full.
import { get, link, path } from "./api.js";
import { caller, mayRepair } from "./caller.js";
import { tell } from "./dialog.js";
import { badge, body, callout, card, empty, facts, field, h, region, select, soft, table, wrapped } from "./dom.js";
import { ago, number, plural } from "./format.js";
import { actOnAll, actOnOne, STATES, VERBS } from "./letter-actions.js";

const HIDDEN = "Hidden: you may not see payloads.";
const OUTCOMES = { waiting: "waiting for the service", taken: "taken", failed: "failed again", unsent: "not sent" };

const typedIn = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
const seesPayloads = ({ may }) => may.includes("payloads");
const stateBadge = (state) => badge(state, STATES[state][0]);
const letterLink = (service, id, text) => h("a", { class: "id", href: link("letter", { service, id }) }, text);
const successor = ({ service, failed_as }) => failed_as && letterLink(service, failed_as, failed_as);

export function dead({ service = "", state, q = "", marks, after }) {
  const asked = { service, state: state || "open", q, marks };
  const filters = region((services, payloads) => form(asked, services, payloads));
  const list = region((page, payloads) => results(asked, after, page, payloads));
  const actions = region((offered) => offered && h("div", { class: "row push" }, buttons(" all", (action) => actOnTyped(action, marks).then(refresh))));
  async function refresh() {
    const [page, me] = await Promise.all([get("dead", { ...asked, state: asked.state !== "all" && asked.state, after }), caller()]);
    filters.show(page.services, seesPayloads(me));
    list.show(page, seesPayloads(me));
    actions.show(mayRepair(me) && ["open", "all"].includes(asked.state) && page.states.open > 0);
  }
  filters.show([], true);
  return { title: "Dead letters", every: 3, parts: [h("div", { class: "row title" }, h("h1", {}, "Dead letters"), actions), filters, list], refresh };
}

// What the form says counts, whether or not it has been searched for.
const actOnTyped = (action, marks) => actOnAll(action, { ...typedIn(document.querySelector("#filters")), marks });

function buttons(suffix, open, actions = Object.keys(VERBS)) {
  // A dialog opens only once the letters are listed. Until then a second click would open a second one behind it.
  let asking;
  const click = (action) =>
    (asking ??= open(action)
      .catch((error) => void tell("Something went wrong", h("p", { role: "alert" }, error.message)))
      .finally(() => (asking = undefined)));
  return actions.map((action) => h("button", { key: action, class: action === "replay" && "primary", click: () => click(action) }, VERBS[action] + suffix));
}

function form(asked, services, payloads) {
  function search(event) {
    event.preventDefault();
    location.hash = link("dead", { ...typedIn(event.currentTarget), state: asked.state });
  }
  const names = [...new Set([...services, asked.service])].filter(Boolean);
  return h("form", { id: "filters", class: "card row filters", submit: search, change: (event) => event.target.matches("select") && search(event) },
    field("Service", select("service", [["", "all services"], ...names.map((name) => [name, name])], asked.service)),
    field(payloads ? "ProcessId, type or reason" : "ProcessId or type", h("input", { name: "q", defaultValue: asked.q, autocomplete: "off", spellCheck: "false" })),
    h("button", { class: "primary" }, "Search"));
}

function results(asked, after, page, payloads) {
  const counts = { ...page.states, all: Object.values(page.states).reduce((sum, count) => sum + count) };
  return [
    page.note && callout("warn", "Not everything could be read", h("p", {}, page.note)),
    h("div", { class: "row" }, Object.entries(counts).map(([state, count]) =>
      h("a", { key: state, class: "button", href: link("dead", { ...asked, state }), "aria-current": state === asked.state && "true" }, `${state} `, h("b", {}, number(count))))),
    asked.marks && h("p", { class: "soft" }, "Only the letters of one replay or dismissal. ", h("a", { href: link("dead", { ...asked, marks: "" }) }, "Show the others too")),
    page.letters.length ? letterCard(asked, page, payloads) : nothing(asked, page, counts.all),
    h("div", { class: "row" },
      after && h("a", { class: "button", href: link("dead", asked) }, "First page"),
      page.after && h("a", { class: "button push", href: link("dead", { ...asked, after: page.after }) }, "Next page")),
  ];
}

function nothing({ q, state, marks }, { note, total }, all) {
  if (q || marks || note || total || !["open", "all"].includes(state)) {
    return h("section", { class: "card" }, empty(total ? "No more letters follow." : all ? `No letter that matches is ${STATES[state][1]}.` : "No letter matches."));
  }
  return callout("good", all ? "No open dead letters" : "No dead letters", soft("A record that a service cannot use would be kept here, with the reason."));
}

function letterCard({ state }, { letters, total }, payloads) {
  const lastMark = ({ marks }) => marks.at(-1) && [marks.at(-1).who, payloads && marks.at(-1).why].filter(Boolean).join(": ");
  return card(plural(total, state === "all" ? "letter" : `${state} letter`), soft(letters.length < total ? `newest first, ${number(letters.length)} on this page` : "newest first"), table({
    Letter: ({ service, id }) => letterLink(service, id, `${service} ${id}`),
    ...(state !== "open" && { State: (letter) => [stateBadge(letter.state), letter.failed_as && [" as ", successor(letter)]] }),
    Type: (letter) => h("code", { class: "clip" }, letter.type),
    ProcessId: (letter) => h("code", { class: "clip" }, letter.process_id),
    When: (letter) => soft(ago(letter.at)),
    ...(payloads && { Why: (letter) => wrapped(letter.reason) }),
    ...(letters.some(lastMark) && { By: (letter) => h("span", { class: "clip soft" }, lastMark(letter) ?? "–") }),
  }, letters, ({ service, id }) => `${service} ${id}`));
}

export function letter({ service, id }) {
  const title = `Dead letter ${id} of ${service}`;
  const shown = region((letter, me) => [
    h("div", { class: "row title" }, h("h1", {}, title), stateBadge(letter.state),
      h("div", { class: "row push" }, mayRepair(me) && buttons("", (action) => actOnOne(action, letter).then(refresh), actionsFor(letter)))),
    callout(letter.state === "open" ? "bad" : "idle", "Why it was set aside", h("p", {}, seesPayloads(me) ? letter.reason : soft(HIDDEN)),
      letter.obstacle && soft(`It cannot be replayed. ${letter.obstacle}`)),
    letter.failed_as && callout("warn", "It failed again", h("p", {}, "The same record is now dead letter ", successor(letter), ".")),
    letter.marks.length > 0 && card("What was done", null, markTable(letter.marks)),
    card("Value", soft(plural(letter.size, "byte")),
      !seesPayloads(me) ? empty(HIDDEN) : letter.value ? body(h("pre", {}, letter.value)) : empty("The record has no value.")),
    h("div", { class: "columns wide" },
      card("Record", null, body(facts({
        When: ago(letter.at), Type: code(letter.type), ProcessId: code(letter.process_id), Key: code(letter.key), Origin: code(letter.origin),
      }))),
      seesPayloads(me) && card("Headers", null, body(facts(Object.fromEntries(Object.entries(letter.headers).map(([name, value]) => [name, h("code", {}, value)])))))),
  ]);
  const refresh = async () => shown.show(...(await Promise.all([get(path("dead", service, id)), caller()])));
  return { title, every: 3, parts: [shown], refresh };
}

const code = (text) => text && h("code", {}, text);

const actionsFor = ({ state, obstacle }) =>
  ({ open: ["replay", "dismiss"], dismissed: ["replay"] })[state]?.filter((action) => action !== "replay" || !obstacle) ?? [];

const markTable = (marks) => table({
  When: (mark) => soft(ago(mark.at)),
  What: (mark) => (mark.action === "replay" ? `Replayed: ${OUTCOMES[mark.outcome]}` : "Dismissed"),
  Who: (mark) => h("span", { class: "clip" }, mark.who),
  Why: (mark) => mark.why && wrapped(mark.why),
}, marks, (mark) => `${mark.at} ${mark.action}`);
