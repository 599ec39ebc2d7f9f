// Describing elements, which Preact then changes in place. Strings only ever become text, so nothing from a run is markup.
import { Component, createElement, render } from "./preact.js";

// A function listens to the event that it is named for, and an attribute that is false is left out.
function property([name, value]) {
  if (typeof value === "function" && name !== "ref") return [`on${name}`, value];
  return [name, value === false ? undefined : value];
}

// Give a `key` to each of a list that changes, and a `defaultValue` to an input: a `value` would undo the typing.
export const h = (tag, attributes = {}, ...children) =>
  createElement(tag, Object.fromEntries(Object.entries(attributes).map(property)), ...children);

export { h as svg };

export const put = (element, ...children) => render(children, element);

// A part of a page, which its `show(...data)` draws. It goes among the children of another, or fills an `element`.
export function region(draw, element) {
  let [shown, drawn, placed] = [];
  function Region() {
    placed = this;
    return drawn;
  }
  function show(...data) {
    const key = JSON.stringify(data);
    if (key === shown) return;
    [shown, drawn] = [key, draw(...data)];
    if (element) put(element, drawn);
    else placed?.forceUpdate();
  }
  return Object.assign(createElement(Region), { show });
}

export const card = (title, extra, ...children) =>
  h("section", { class: "card" }, h("header", { class: "row" }, h("h2", {}, title), extra), children);

export const body = (...children) => h("div", { class: "body" }, children);
export const soft = (...children) => h("span", { class: "soft" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);
// A name that may be folded after each "_", as it would be after a "-".
export const foldable = (name) => name.split(/(?<=_)/).map((part, index) => [index > 0 && h("wbr"), part]);
export const wrapped = (text) => h("span", { class: "wrap", title: text }, text);

export const callout = (tone, title, ...children) =>
  h("section", { class: `card callout ${tone}` }, h("h2", {}, title), children);

// While somebody aims at a row, by pointer or keyboard, no row moves or goes, though each is kept up to date.
class Table extends Component {
  shown = new Map();
  point = () => (this.pointed = true);
  // Not at once: a finger leaves before its click, and the focus leaves before it comes to the next row.
  release = () => setTimeout(() => this.forceUpdate(), 300);
  leave = () => ((this.pointed = false), this.release());

  render({ columns, rows, keyOf }) {
    const latest = new Map(rows.map((row) => [keyOf(row), row]));
    const isHeld = this.pointed || this.element?.querySelector("a:focus-visible");
    const room = Math.max(this.shown.size, latest.size);
    this.shown = isHeld ? new Map([...new Map([...this.shown, ...latest])].slice(0, room)) : latest;
    const line = ([key, row]) => h("tr", { key, class: !latest.has(key) && "gone" },
      Object.entries(columns).map(([name, cell]) => h("td", { key: name, "data-label": name }, cell(row))));
    const listeners = { pointermove: this.point, pointerdown: this.point, pointerleave: this.leave, focusout: this.release };
    return h("div", { class: "scroll", ref: (element) => (this.element = element), ...listeners },
      h("table", {},
        h("thead", {}, h("tr", {}, Object.keys(columns).map((name) => h("th", { key: name }, name)))),
        h("tbody", {}, [...this.shown].map(line))),
      [...this.shown.keys()].some((key) => !latest.has(key)) &&
        h("p", { class: "held" }, "The list is held still while you point at it. Faded rows have left it."));
  }
}

// `columns` maps each heading to a function of a row, and `keyOf` tells the rows apart.
export const table = (columns, rows, keyOf = JSON.stringify) => createElement(Table, { columns, rows, keyOf });

export const facts = (pairs) =>
  h("dl", { class: "facts" }, Object.entries(pairs).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));

export const field = (label, control, key) => h("label", { key }, label, control);
export const checkbox = (name, label) => h("label", { class: "check" }, h("input", { name, type: "checkbox" }), label);

// `options` holds pairs of value and label.
export const select = (name, options, chosen) =>
  h("select", { name }, options.map(([value, label]) => h("option", { key: value, value, selected: value === chosen }, label)));
