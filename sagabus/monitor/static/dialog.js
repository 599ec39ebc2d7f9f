// Modal questions and reports.
import { h, put } from "./dom.js";

function open(content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.addEventListener("close", () => dialog.remove());
  put(dialog, content);
  dialog.showModal();
  return dialog;
}

// Resolves to whether it was confirmed, and not before `submit` is over, even if the dialog is closed meanwhile.
// If `submit` throws, the dialog stays, with the reason and what was typed. A `signal` withdraws the question.
export function ask({ title, text, fields, confirm, submit, signal }) {
  let sending = null;
  const form = (problem) => h("form", { class: "stack", submit: send },
    h("h2", {}, title), h("p", { class: "soft" }, text), fields, h("p", { role: "alert" }, problem),
    h("div", { class: "row" },
      h("button", { type: "button", class: "push", disabled: !!sending, click: () => dialog.close() }, "Back"),
      // A disabled button takes neither the second click of a double click nor the Enter key.
      h("button", { class: "primary", disabled: !!sending }, confirm)));
  function send(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    sending = Promise.resolve(values).then(submit).then(succeed, fail);
    put(dialog, form(""));
  }
  function succeed() {
    dialog.close();
    return true;
  }
  function fail({ message }) {
    sending = null;
    put(dialog, form(message));
    if (dialog.open) dialog.querySelector("[role=alert]").scrollIntoView({ block: "nearest" });
    else tell(title, h("p", { role: "alert" }, message));
    return false;
  }
  const dialog = open(form(""));
  signal?.addEventListener("abort", () => dialog.close());
  // What has been sent cannot be called back, so Escape must not hide what becomes of it. Browsers let a second one through.
  dialog.addEventListener("cancel", (event) => sending && event.preventDefault());
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(sending ?? false)));
}

// Resolves when it is closed.
export function tell(title, ...children) {
  const close = h("div", { class: "row" }, h("button", { class: "primary push", autofocus: true }, "Close"));
  const dialog = open(h("form", { class: "stack", method: "dialog" }, h("h2", {}, title), children, close));
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}
