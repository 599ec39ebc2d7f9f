// Every tracker, participant and lock, and whether it is answering.
import { link } from "./api.js";
import { badge, card, h, region, soft, table } from "./dom.js";
import { ago, plural } from "./format.js";
import { isAnswering, services, sources } from "./health.js";

const STATES = { working: ["working", "good"], silent: ["not answering", "bad"], unknown: ["unknown", "warn"] };
const GRAVEST_FIRST = ["silent", "unknown", "working"];

export const waitingInput = ({ waiting, exact }) =>
  (waiting === null ? "" : waiting === 0 ? "no input waits" : `${exact ? "" : "about "}${plural(waiting, "message")} ${waiting === 1 ? "waits" : "wait"}`);

export function servicesPage() {
  const list = region(servicesCard);
  const show = () => list.show(isAnswering(sources.services) ? GRAVEST_FIRST.flatMap(services) : services().map(unheard));
  return { title: "Services", listsServices: true, parts: [h("h1", {}, "Services"), list], refresh: show, expire: show };
}

const unheard = ({ name, kind }) => ({ name, kind, state: "unknown", waiting: null, note: "The monitor has not answered lately." });

const servicesCard = (all) => card("Trackers, participants and locks", soft("of the sagas that this monitor follows"), table({
  Service: (each) => [h("b", {}, each.kind === "lock" ? h("a", { href: link("locks", { lock: each.name }) }, each.name) : each.name), " ", soft(each.kind)],
  State: (each) => badge(...STATES[each.state]),
  Input: (each) => waitingInput(each) || soft("–"),
  Noticed: (each) => soft(each.since ? ago(each.since) : "–"),
  Why: (each) => each.note ? h("span", { class: "wrap whole" }, each.note) : "–",
}, all, (each) => each.name));
