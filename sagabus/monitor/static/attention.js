// What needs a person. That nothing does is said only when every source is current, and clean.
import { link } from "./api.js";
import { badge, callout, card, h, soft } from "./dom.js";
import { plural } from "./format.js";
import { isAnswering, isCurrent, services, sources } from "./health.js";
import { runTable } from "./listing.js";
import { waitingInput } from "./page-services.js";

const TROUBLES = ["stuck", "overdue", "failing", "paused"];
const SHOWN_PER_SAGA = 4;

// The arguments of `attention`, as plain data. `isFresh` says whether `sagas` have just been fetched.
export function findings(sagas, isFresh) {
  const latest = (saga) => new Map(TROUBLES.flatMap((name) => saga.latest[name]).map((run) => [run.process_id, run]));
  const runs = sagas.flatMap((saga) => [...latest(saga).values()].slice(0, SHOWN_PER_SAGA));
  return [[...silences(), ...sagas.flatMap(troubledRuns), ...deadLetters()], doubts(isFresh), runs];
}

const silences = () => services("silent").map((each) => ({
  label: each.kind, tone: "bad", subject: each.name, href: link("services"), note: each.note,
  text: [`${each.name} is not answering`, waitingInput(each)].filter(Boolean).join(": "),
}));

const troubledRuns = ({ name, counts, failing, paused }) => TROUBLES.flatMap((status) => {
  const count = { ...counts, failing, paused }[status];
  return count ? { label: status, tone: status, subject: name, href: link("runs", { saga: name, status }), text: `${plural(count, `${status} run`)} of ${name}` } : [];
});

const deadLetters = () => Object.entries(sources.dead.answer?.services ?? {}).filter(([, { open }]) => open).map(([service, { open }]) => ({
  label: "dead letters", tone: "warn", subject: service, href: link("dead", { service, state: "open" }), text: `${plural(open, "open dead letter")} of ${service}`,
}));

function doubts(isFresh) {
  const doubt = (subject, text, href, note) => ({ label: "unknown", tone: "warn", subject, text, href, note });
  if (!isAnswering(sources.status)) return [doubt("monitor", "The monitor has not answered lately")];
  const unknown = services("unknown");
  const which = unknown.length === 1 ? `${unknown[0].name} is` : unknown.length ? `${plural(unknown.length, "service")} are` : "the services are";
  return [
    !(isFresh && isCurrent(sources.status)) && doubt("runs", "Whether runs are stuck, overdue, failing or paused", link("runs"), sources.status.answer.note),
    (unknown.length > 0 || !isCurrent(sources.services)) && doubt("services", `Whether ${which} answering`, link("services"), sources.services.error || unknown[0]?.note),
    !isCurrent(sources.dead) && doubt("dead", "Whether there are dead letters", link("dead", { state: "open" }), sources.dead.error || sources.dead.answer?.note),
  ].filter(Boolean);
}

export function attention(concerns, doubts, runs) {
  if (!concerns.length && !doubts.length) {
    return callout("good", "Nothing needs a person", soft("Every service is answering. No run is stuck, overdue, failing or paused, and no dead letter is open."));
  }
  return card(concerns.length ? "Needs a person" : "Cannot tell whether all is well", null,
    h("ul", { class: "concerns" }, [...concerns, ...doubts].map(line)),
    runs.length > 0 && runTable(runs, "ProcessId", "Saga", "Status", "Step", "Started", "Why"));
}

const line = ({ label, tone, subject, text, href, note }) =>
  h("li", { key: `${label} ${subject}` }, badge(label, tone), h("div", {}, h(href ? "a" : "b", { href }, text), note && h("p", { class: "soft" }, note)));
