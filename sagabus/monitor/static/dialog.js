// Modal questions and reports.
import { h } from "./dom.js";

function open(...children) {
  const dialog = document.body.appendChild(h("dialog", { close: () => dialog.remove() }, children));
  dialog.showModal();
  return dialog;
}

// Resolves to whether it was confirmed. If `submit` throws, the dialog stays, with the reason and what was typed.
export function ask({ title, text, fields, confirm, submit }) {
  const problem = h("p", { role: "alert" });
  const go = h("button", { class: "primary" }, confirm);
  const back = h("button", { type: "button", class: "push", click: () => dialog.close() }, "Back");
  async function send(event) {
    event.preventDefault();
    // A disabled button takes neither the second click of a double click nor the Enter key.
    go.disabled = back.disabled = true;
    problem.textContent = "";
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close("confirmed");
    } catch (error) {
      problem.textContent = error.message;
      problem.scrollIntoView({ block: "nearest" });
    }
    go.disabled = back.disabled = false;
  }
  const parts = [h("h2", {}, title), h("p", { class: "soft" }, text), fields, problem, h("div", { class: "row" }, back, go)];
  const dialog = open(h("form", { class: "stack", submit: send }, parts));
  // What has been sent cannot be called back, so Escape must not hide what becomes of it.
  dialog.addEventListener("cancel", (event) => go.disabled && event.preventDefault());
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirmed")));
}

export function tell(title, ...children) {
  const close = h("div", { class: "row" }, h("button", { class: "primary push" }, "Close"));
  open(h("form", { class: "stack", method: "dialog" }, h("h2", {}, title), children, close));
}
