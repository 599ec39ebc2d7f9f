// The token that this tab sends: from the address that the monitor printed, or from a prompt.
import { ask } from "./dialog.js";
import { field, h } from "./dom.js";

const MARK = "#token=";
// What a browser encodes by itself after a "#".
const ENCODED_BY_BROWSERS = /%(22|3C|3E|60)/g;

let asking, declined;

// The ways to read what was given, the likeliest first.
const readings = () => JSON.parse(sessionStorage.getItem("tokens") ?? "[]");
const keep = (texts) => sessionStorage.setItem("tokens", JSON.stringify(texts));

export const token = () => readings()[0] ?? "";

export function tryNextReading() {
  const [, ...rest] = readings();
  if (rest.length) keep(rest);
  return rest.length > 0;
}

// The monitor prints its token percent-encoded, but in an address that was written by hand a "%" may be just that.
function take(text) {
  const inAddress = text.includes(MARK) ? text.slice(text.indexOf(MARK) + MARK.length) : null;
  const decoded = (pattern) => inAddress.replace(pattern, decodeURIComponent);
  const found = inAddress === null ? [text] : [decoded(/%[2-7][0-9A-F]/gi), decoded(ENCODED_BY_BROWSERS), inAddress, text];
  keep([...new Set(found.map((each) => each.replace(/[^!-~]/g, "")))]);
  dispatchEvent(new Event("token"));
}

// Resolves to whether a token was given. Once it is declined, the pages' own `unbidden` requests ask no more.
export async function askForToken(title, reason, unbidden) {
  if (unbidden && declined === token()) return false;
  const given = new AbortController();
  asking ??= new Promise((resolve) => {
    addEventListener("token", () => (resolve(true), given.abort()), { signal: given.signal });
    ask({
      title, confirm: "Continue", signal: given.signal,
      text: `${reason || ""} Paste a token, or the whole address that the monitor printed. Only this tab keeps it.`,
      fields: field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
      submit: (values) => take(values.token),
    }).then(() => (resolve(false), given.abort()));
  }).finally(() => (asking = undefined));
  if (await asking) return true;
  declined = token();
  return false;
}

// The page stays as it was, with any question that waited for the token, so its other listeners hear nothing.
function takeFromAddress(event) {
  if (!location.hash.startsWith(MARK)) return;
  const [text, before] = [location.hash, event ? new URL(event.oldURL).hash : ""];
  event?.stopImmediatePropagation();
  history.replaceState(null, "", before.startsWith("#/") ? before : "#/");
  take(text);
}

addEventListener("hashchange", takeFromAddress);
takeFromAddress();
