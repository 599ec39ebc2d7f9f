// Choosing the page from the address, and keeping it and the frame fresh.
import { get, link } from "./api.js";
import { callout, h, put, region } from "./dom.js";
import { number, refreshTimes } from "./format.js";
import { showHealth } from "./frame.js";
import { ANSWERED_MS, refreshSources, sources } from "./health.js";
import { dead, letter } from "./page-dead.js";
import { overview } from "./page-overview.js";
import { locks, schedules, unmatched } from "./page-rows.js";
import { run } from "./page-run.js";
import { runs } from "./page-runs.js";
import { saga } from "./page-saga.js";
import { search } from "./page-search.js";
import { servicesPage } from "./page-services.js";

// A page has a `title`, its `parts`, and a `refresh` that is called `every` so many seconds. One that can say that
// all is well has an `expire`, which takes that back when `refresh` fails or is late.
const PAGES = new Map(Object.entries({ saga, runs, run, dead, letter, search, schedules, unmatched, locks, services: servicesPage }));
const SECTIONS = new Map([["run", "runs"], ["letter", "dead"], ["locks", "services"]]);

const nav = region(navigation, document.querySelector("nav"));
let [status, current, leaving] = [null, null, new AbortController()];

function address() {
  const [, name, search] = location.hash.match(/^#\/(\w*)\??(.*)$/) ?? [];
  return [PAGES.has(name) ? name : "", Object.fromEntries(new URLSearchParams(search))];
}

function navigation(sagas, stuck, [name, { saga }]) {
  const here = ["saga", "schedules", "unmatched"].includes(name) ? link("saga", { saga }) : link(SECTIONS.get(name) ?? name);
  const item = (label, href, count) => h("a", { key: href, href, "aria-current": href === here && "page" },
    h("span", {}, label), count > 0 && h("span", { class: "count", title: "stuck runs" }, number(count)));
  return [
    item("Overview", link("")), item("Runs", link("runs")), item("Dead letters", link("dead")), item("Services", link("services")),
    h("h2", {}, "Sagas"), sagas.map((each) => item(each, link("saga", { saga: each }), stuck[each])),
  ];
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
  current = { page, refreshed: Date.now() };
  const shown = current;
  async function refresh() {
    const began = Date.now();
    await page.refresh();
    [loaded, shown.refreshed] = [true, began];
    problem.show("");
  }
  function fail(error) {
    page.expire?.();
    // The frame says it once if the monitor is gone.
    problem.show(loaded && sources.status.error ? "" : error.message);
  }
  repeat(() => refresh().catch(fail), page.every ?? 1, leaving.signal);
  showAge();
}

// By the clock and not by answers, so that it goes on while a request hangs.
function showAge() {
  refreshTimes();
  showHealth(current?.page.listsServices);
  if (current && Date.now() - current.refreshed > ANSWERED_MS) current.page.expire?.();
}

async function refreshFrame() {
  await refreshSources();
  const first = !status;
  status = sources.status.answer;
  showAge();
  if (!status) return;
  nav.show(status.sagas, status.stuck, address());
  if (first) show();
}

addEventListener("hashchange", show);
document.addEventListener("visibilitychange", showAge);
show();
repeat(refreshFrame, 1);
repeat(showAge, 1);
