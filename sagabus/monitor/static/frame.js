// What every page says around its content: how old its figures are, and which services are silent.
import { link } from "./api.js";
import { h, region } from "./dom.js";
import { duration, now, plural } from "./format.js";
import { isAnswering, isCurrent, services, sources } from "./health.js";

const health = region((tone, text, namespace) => [
  h("div", { class: `dot ${tone}` }, text), namespace && h("div", { class: "namespace" }, `namespace ${namespace}`),
], document.querySelector("#health"));

const notice = region((text, silent) => [
  text, silent && h("a", { href: link("services") }, silent),
].filter(Boolean), document.querySelector("#notice"));

// `listsServices` is for a page that names the silent ones itself.
export function showHealth(listsServices) {
  const { answer, error } = sources.status;
  if (!answer && !error) return;
  const isLive = isCurrent(sources.status);
  const age = answer?.current_at && `${duration(1000 * Math.max(1, Math.round((now() - answer.current_at) / 1000)))} old`;
  const [tone, state] = isLive ? ["good", "Live"] : error ? ["bad", "No answer"] : ["warn", isAnswering(sources.status) ? "Behind" : "Updating"];
  health.show(tone, !isLive && age ? `${state} · ${age}` : state, answer?.namespace);
  const silent = isLive && !listsServices ? services("silent").map(({ name }) => name) : [];
  notice.show(
    isLive ? "" : [error || answer.note, age && `The figures are ${age}.`].filter(Boolean).join(" "),
    silent.length > 0 && `${silent.length > 1 ? `${plural(silent.length, "service")} are` : `${silent[0]} is`} not answering.`);
  document.body.classList.toggle("outdated", !isLive);
}
