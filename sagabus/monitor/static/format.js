// Numbers, times and payloads as people read them.
import { badge, h } from "./dom.js";

const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;
const CIPHERTEXT = /\{\s*"sealed"\s*:\s*"v1\.[0-9a-f]{32}\.[\w-]+"\s*\}/g;
// No JSON has this token, so no text in a payload can pass for it.
const SEALED = "<sealed>";
const LONGEST_COLOURED = 20_000;
const LONGEST_ON_ONE_LINE = 100;

let skew = 0;

// Ages are by the monitor's clock, which a laptop's may be far from.
export const setClock = (serverNow) => (skew = serverNow - Date.now());
export const now = () => Date.now() + skew;

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");
export const day = (at) => new Date(at).toLocaleDateString("en-GB", { dateStyle: "medium" });
export const dayAndClock = (at) => `${day(at)}, ${new Date(at).toLocaleTimeString("en-GB", { timeStyle: "long" })}`;
export const instant = (at) => new Date(at).toISOString();

export function duration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${number(ms >= 10 * size ? Math.round(ms / size) : ms / size)} ${unit}`;
}

function relative(at) {
  const distance = Math.abs(now() - at);
  const [unit, size] = UNITS.find(([, size]) => distance >= size) ?? [];
  if (!unit) return "now";
  return at > now() ? `in ${Math.round(distance / size)} ${unit}` : `${Math.floor(distance / size)} ${unit} ago`;
}

export const ago = (at) => h("time", { datetime: instant(at), title: dayAndClock(at) }, relative(at));

export function refreshTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = relative(Date.parse(element.dateTime));
    // The text node is Preact's, so it is changed and not replaced.
    if (element.firstChild.data !== text) element.firstChild.data = text;
  }
}

// What the monitor sends in place of a reason, to somebody who may not read the payloads that it might quote.
export const HIDDEN = "(hidden)";
export const reasonOf = (text) => (text === HIDDEN ? "The reason is hidden: your role may not read payloads." : text);

// The key of a lock, or the value by which an event finds its run. Both come from payloads.
export const keyText = (text) => (text === HIDDEN ? h("span", { class: "soft hidden" }, HIDDEN) : h("code", { class: "clip" }, text));

export const payloadOf = ({ text, hidden }) =>
  hidden ? h("p", { class: "soft hidden" }, "The payload is hidden: your role may not read payloads.") : payload(text);

// Laid out token by token and never parsed: a JavaScript number would change big integers and decimals.
export function payload(written) {
  const text = written.replace(CIPHERTEXT, SEALED);
  if (text.length > LONGEST_COLOURED) return h("pre", {}, text);
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const gap = () => (text.length > LONGEST_ON_ONE_LINE ? `\n${"  ".repeat(depth)}` : " ");
  return h("pre", {}, tokens.map((token, index) => {
    if (token === "{" || token === "[") return depth++, token + gap();
    if (token === "}" || token === "]") return depth--, gap() + token;
    if (token === ",") return `,${gap()}`;
    if (token === ":") return ": ";
    if (token === SEALED) return badge("sealed");
    return h("span", { class: tokens[index + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal" }, token);
  }));
}
