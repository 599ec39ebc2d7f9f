// Calling the monitor, and the addresses of the dashboard's pages.
import { ask } from "./dialog.js";
import { field, h } from "./dom.js";

let asking;

export const setToken = (token) => sessionStorage.setItem("token", token.replace(/[^!-~]/g, ""));

export function query(parameters = {}) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export const path = (...segments) => segments.map(encodeURIComponent).join("/");
export const link = (page, parameters) => `#/${page}${query(parameters)}`;
export const get = (route, parameters) => call(route + query(parameters), {});
export const post = (route, data) => call(route, { method: "POST", body: JSON.stringify(data) });

async function call(route, options) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${route}`, { ...options, headers }).catch(() => {
    throw new Error("The monitor does not answer. Check that it is running.");
  });
  if (response.status === 401 && (await (asking ??= askForToken(token)))) return call(route, options);
  const answer = await response.json().catch(() => ({ error: `The answer was ${response.status}, and not JSON.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function askForToken(refused) {
  return ask({
    title: refused ? "That token is not the monitor's" : "This needs the monitor's token",
    text: "It is SAGABUS_MONITOR_TOKEN, or the end of the address that the monitor printed. Only this tab keeps it.",
    fields: field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    confirm: "Continue",
    submit: ({ token }) => setToken(token),
  }).finally(() => (asking = undefined));
}
