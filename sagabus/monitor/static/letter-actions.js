// The dialogs that replay or dismiss dead letters, and the report of what came of it.
import { get, link, path, post } from "./api.js";
import { caller } from "./caller.js";
import { ask, tell } from "./dialog.js";
import { facts, h, region, soft } from "./dom.js";
import { clock, now, number, plural } from "./format.js";
import { reasonFields, signature } from "./repairs.js";

export const VERBS = { replay: "Replay", dismiss: "Dismiss" };
export const STATES = {
  open: ["bad", "open"],
  waiting: ["running", "waiting for the service"],
  taken: ["good", "taken by the service"],
  failed: ["warn", "failed again"],
  dismissed: ["idle", "dismissed"],
};

const TEXTS = {
  replay: "The service is handed the same bytes again, so deploy the fix first.",
  dismiss: "Nothing is sent to the service. A dismissed letter is kept, and can still be replayed from its page.",
};
const [AT_ONCE, MOST, SHOWN] = [1000, 10_000, 200];
const FOLLOW_EVERY_MS = 1000;

const nameOf = ({ service, id }) => `${service} ${id}`;

export function actOnOne(action, letter) {
  // Only this route takes a letter that was dismissed.
  const send = letter.state === "dismissed" ? (_, order) => post(path("dead", letter.service, letter.id, action), order) : sender(action);
  return act(action, [letter], send, { title: `${VERBS[action]} ${letter.id}`, confirm: `${VERBS[action]} this letter` });
}

// It touches the very letters that it has shown, and not those that match by the time of the click.
export async function actOnAll(action, { service, q, marks }) {
  const found = [];
  let page = {};
  do {
    page = await get("dead", { service, q, marks, state: "open", limit: AT_ONCE, after: page.after });
    found.push(...page.letters);
  } while (page.after && found.length < MOST);
  const letters = found.filter(({ obstacle }) => action === "dismiss" || !obstacle).reverse();
  const hindered = found.length - letters.length;
  const passed = hindered > 0 && h("p", {}, `${plural(hindered, "letter")} cannot be replayed, such as this. ${found.find((each) => each.obstacle).obstacle}`);
  if (!letters.length) return tell("Nothing was sent", passed || h("p", {}, "No open letter matches this filter."));
  const title = `${VERBS[action]} ${plural(letters.length, "letter")}`;
  const lines = letters.slice(0, SHOWN).map((letter) => `${nameOf(letter)}  ${letter.type}  ${letter.process_id}`);
  return act(action, letters, sender(action), { title, confirm: title }, [
    facts({ Service: service || "all services", State: "open", Search: q, Only: marks && "those of one replay" }),
    h("pre", { class: "short" }, [...lines, letters.length > SHOWN && `and ${number(letters.length - SHOWN)} more`].filter(Boolean).join("\n")),
    passed,
    page.after && h("p", {}, `${number(page.total)} match: these are the newest. The command line takes any number.`),
    h("p", {}, page.note),
  ]);
}

const sender = (action) => (letters, order) => post(path("dead", letters[0].service, action), { ...order, ids: letters.map(({ id }) => id) });

async function act(action, letters, send, wording, about) {
  const portions = Map.groupBy(letters, ({ service }) => service).values().flatMap((some) =>
    Array.from({ length: Math.ceil(some.length / AT_ONCE) }, (_, index) => some.slice(index * AT_ONCE, (index + 1) * AT_ONCE))).toArray();
  const [answers, progress] = [[], region((text) => h("p", { role: "status" }, text))];
  const unsent = () => portions.flat().length;
  async function submit(values) {
    while (portions.length) {
      if (letters.length > 1) progress.show(`Sending: ${number(letters.length - unsent())} of ${number(letters.length)} so far. A report follows.`);
      answers.push({ service: portions[0][0].service, ...(await send(portions[0], signature(values)).finally(() => progress.show(""))) });
      portions.shift();
    }
  }
  const fields = [about, reasonFields(await caller(), "with each letter", action === "dismiss"), progress];
  await ask({ ...wording, text: TEXTS[action], fields, submit });
  if (answers.length) report(action, answers, unsent());
}

async function report(action, answers, unsent) {
  const done = answers.reduce((sum, answer) => sum + answer.done.length, 0);
  const left = answers.flatMap(({ service, left }) => Object.entries(left).map(([id, why]) => `${service} ${id}: ${why}`));
  const marks = answers.filter(({ done, warning }) => done.length && !warning).map(({ mark }) => mark).join();
  const outcome = region((...about) => outcomeOf(marks, ...about));
  let following = action === "replay" && marks !== "";
  if (following) outcome.show({}, null, "");
  tell(`${plural(done, "letter")} ${action === "replay" ? "sent to the service" : "dismissed"}`, outcome,
    [...new Set(answers.map(({ warning }) => warning))].map((warning) => h("p", { role: "alert" }, warning)),
    left.length > 0 && [h("p", {}, `${plural(left.length, "letter")} left alone:`), h("pre", { class: "short" }, left.join("\n"))],
    unsent > 0 && h("p", {}, `The sending broke off before ${plural(unsent, "letter")}. Look at the list.`)).then(() => (following = false));
  let [states, at] = [{}, null];
  while (following) {
    try {
      [states, at] = [(await get("dead", { marks, limit: 1 })).states, now()];
      outcome.show(states, at, "");
    } catch (error) {
      outcome.show(states, at, error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_EVERY_MS));
  }
}

const outcomeOf = (marks, states, at, problem) =>
  h("section", { class: "outcome", "aria-label": "What came of it" },
    h("div", { class: "row" }, h("b", {}, "What came of it"), soft(at ? `at ${clock(at)}` : "Asking…")),
    Object.entries(STATES).map(([state, [tone, label]]) => states[state] > 0 &&
      h("p", { key: state, class: `dot ${tone}` }, h("a", { href: link("dead", { state, marks }) }, h("b", {}, number(states[state])), ` ${label}`))),
    problem && h("p", { role: "alert" }, problem));
