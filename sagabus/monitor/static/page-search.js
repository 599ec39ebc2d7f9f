// The search box, and what it finds in all sagas by ProcessId or indexed value.
import { get, link } from "./api.js";
import { callout, card, empty, h, region, soft } from "./dom.js";
import { plural } from "./format.js";
import { runTable } from "./listing.js";

const box = document.querySelector("#search input");

box.form.addEventListener("submit", (event) => {
  event.preventDefault();
  const [before, wanted] = [location.hash, link("search", { q: box.value.trim() })];
  location.hash = wanted;
  // The same search again is a wish for a fresh answer.
  if (location.hash === before) dispatchEvent(new HashChangeEvent("hashchange"));
});

// On another page the text would look like one of its filters.
addEventListener("hashchange", () => (box.value = ""));

export function search({ q = "" }) {
  const results = region(resultCards);
  const text = (box.value = q.trim());
  results.show(text ? "Asking the trackers…" : "Type a ProcessId, or a value that a saga indexes, such as a customer's id.");
  return {
    title: text ? `Search for ${text}` : "Search",
    every: 15,
    parts: [h("h1", {}, text ? `Search for “${text}”` : "Search"), results],
    async refresh() {
      if (!text) return;
      try {
        results.show("", await get("search", { q: text }));
      } catch (error) {
        results.show("");
        throw error;
      }
    },
  };
}

function resultCards(waiting, answer) {
  if (!answer) return waiting && empty(waiting);
  const { text, note, sagas } = answer;
  const [found, failed] = [sagas.filter(({ runs }) => runs.length), sagas.filter(({ error }) => error)];
  const searched = sagas.filter(({ error }) => !error).map(({ saga, index }) => `${saga} by ${["ProcessId", ...index].join(", ")}`);
  return [
    failed.length > 0 && callout("bad", `${plural(failed.length, "saga")} could not be searched, so runs may be missing`,
      failed.map(({ saga, error }) => h("p", { key: saga }, h("b", {}, saga), `: ${error}`))),
    !found.length && callout("idle", "Nothing matched", h("p", {}, note), h("a", { href: link("dead", { q: text, state: "all" }) }, "Look among the dead letters")),
    found.map((each) => h("div", { key: each.saga }, sagaCard(text, each))),
    found.length > 0 && h("p", { class: "soft" }, `Searched ${searched.join("; ")}.`),
  ];
}

function sagaCard(text, { saga, runs, more }) {
  return card(h("a", { href: link("saga", { saga }) }, saga),
    [soft(plural(runs.length, "run"), more && ", and there are more"), more && h("a", { class: "push", href: link("runs", { saga, search: text }) }, "All that match")],
    runTable(runs, "ProcessId", "Matched", "Status", "Step", "Started", "Took"));
}
