// Choosing the page from the address, and keeping it and the frame fresh.
import { get, link } from "./api.js";
import { callout, h, put, region } from "./dom.js";
import { number, refreshTimes, setClock } from "./format.js";
import { dead, letter } from "./page-dead.js";
import { overview } from "./page-overview.js";
import { run } from "./page-run.js";
import { runs } from "./page-runs.js";
import { saga } from "./page-saga.js";
import { search } from "./page-search.js";

// A page has a `title`, its `parts`, and a `refresh` that is called `every` so many seconds.
const PAGES = new Map(Object.entries({ saga, runs, run, dead, letter, search }));
const SECTIONS = new Map([["run", "runs"], ["letter", "dead"]]);

const nav = region(navigation, document.querySelector("nav"));
const health = region(healthLines, document.querySelector("#health"));
const notice = region((text) => text, document.querySelector("#notice"));
let [status, leaving] = [null, new AbortController()];

function address() {
  const [, name, search] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
  return [PAGES.has(name) ? name : "", Object.fromEntries(new URLSearchParams(search))];
}

function navigation(sagas, stuck, [name, { saga }]) {
  const here = name === "saga" ? link(name, { saga }) : link(SECTIONS.get(name) ?? name);
  const item = (label, href, count) => h("a", { key: href, href, "aria-current": href === here && "page" },
    h("span", {}, label), count > 0 && h("span", { class: "count", title: "stuck runs" }, number(count)));
  return [
    item("Overview", link("")), item("Runs", link("runs")), item("Dead letters", link("dead")),
    h("h2", {}, "Sagas"), sagas.map((each) => item(each, link("saga", { saga: each }), stuck[each])),
  ];
}

function healthLines(tone, text, namespace) {
  return [h("div", { class: `dot ${tone}` }, text), namespace && `namespace ${namespace}`];
}

// One call at a time, however slow the last was, and none from a tab that nobody sees.
async function repeat(job, seconds, signal) {
  for (let first = true; !signal?.aborted; first = false) {
    if (first || !document.hidden) await job();
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  }
}

function show() {
  if (!status) return;
  leaving.abort();
  // A repair must not be confirmed over the page of another run.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  leaving = new AbortController();
  const [name, parameters] = address();
  const page = (PAGES.get(name) ?? overview)(parameters, status);
  let loaded = false;
  const problem = region((message) => message && h("div", { role: "alert" }, callout("bad", loaded ? "This page is out of date" : "Nothing to show", message)));
  document.title = `${page.title} · sagabus`;
  // The key makes each page anew, so that nothing typed on the last is left in it.
  put(document.querySelector("main"), h("div", { key: location.hash, class: "stack" }, problem, page.parts));
  nav.show(status.sagas, status.stuck, address());
  scrollTo(0, 0);
  async function refresh() {
    await page.refresh();
    loaded = true;
    problem.show("");
  }
  repeat(() => refresh().catch((error) => problem.show(error.message)), page.every ?? 1, leaving.signal);
}

async function refreshFrame() {
  const first = !status;
  try {
    status = await get("status");
  } catch (error) {
    notice.show(error.message);
    return health.show("bad", "No answer");
  }
  setClock(status.now);
  refreshTimes();
  notice.show(status.note);
  health.show(...(status.live ? ["good", "Live"] : ["warn", "Behind"]), status.namespace);
  nav.show(status.sagas, status.stuck, address());
  if (first) show();
}

addEventListener("hashchange", show);
show();
repeat(refreshFrame, 1);
