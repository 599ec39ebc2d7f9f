// Dead letters: the latest, and one in full.
import { get, link, path, post } from "./api.js";
import { ask, tell } from "./dialog.js";
import { body, callout, card, empty, facts, field, h, region, select, soft, table, wrapped } from "./dom.js";
import { ago, plural } from "./format.js";

export function dead({ service }) {
  const chooser = region((services) =>
    h("form", { class: "push", change: (event) => (location.hash = link("dead", { service: event.target.value })) },
      field("Service", select("service", [["", "all services"], ...services.map((name) => [name, name])], service))));
  const list = region(letterCard);
  return {
    title: "Dead letters",
    every: 10,
    parts: [h("div", { class: "row" }, h("h1", {}, "Dead letters"), chooser), list],
    async refresh() {
      const { services, letters } = await get("dead", { service });
      chooser.show(services);
      list.show(letters);
    },
  };
}

function letterCard(letters) {
  if (!letters.length) return callout("good", "No dead letters", soft("A record that a service cannot read would be kept here, with the reason."));
  return card(plural(letters.length, "letter"), soft("the newest"), table({
    Letter: ({ service, id }) => h("a", { class: "id", href: link("letter", { service, id }) }, `${service} ${id}`),
    Type: (letter) => h("code", { class: "clip" }, letter.type),
    ProcessId: (letter) => h("code", { class: "clip" }, letter.process_id),
    When: (letter) => soft(ago(letter.at)),
    Why: (letter) => wrapped(letter.reason),
  }, letters, ({ service, id }) => `${service} ${id}`));
}

export function letter({ service, id }) {
  const [route, title] = [path("dead", service, id), `Dead letter ${id} of ${service}`];
  async function replay() {
    const text = "The service is handed the same bytes again, so deploy the fix first. The letter stays in the list.";
    const submit = () => post(`${route}/replay`, {});
    if (await ask({ title: `Replay ${id}`, text, confirm: "Replay this letter", submit })) {
      tell("Replayed", soft("If it is refused again, a new dead letter appears."));
    }
  }
  const shown = region((letter) => [
    h("div", { class: "row" }, h("h1", {}, title), h("button", { class: "primary push", disabled: !!letter.obstacle, click: replay }, "Replay")),
    callout("bad", "Why it was set aside", h("p", {}, letter.reason), letter.obstacle && soft(`It cannot be replayed. ${letter.obstacle}`)),
    card("Value", soft(plural(letter.size, "byte")), letter.value ? body(h("pre", {}, letter.value)) : empty("The record has no value.")),
    h("div", { class: "columns wide" },
      card("Record", null, body(facts({ When: ago(letter.at), Key: h("code", {}, letter.key), Origin: h("code", {}, letter.origin) }))),
      card("Headers", null, body(facts(Object.fromEntries(Object.entries(letter.headers).map(([name, value]) => [name, h("code", {}, value)])))))),
  ]);
  return { title, every: 60, parts: [shown], refresh: async () => shown.show(await get(route)) };
}
