// Building elements. Strings only ever become text nodes, so nothing from a run can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

const nodes = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const put = (element, ...children) => element.replaceChildren(...nodes(children));

// An element whose `show(data)` draws again only when the data has changed, so that selections and clicks survive.
export function region(draw, element = h("div", { class: "region" })) {
  let shown;
  element.show = (...data) => {
    const key = JSON.stringify(data);
    if (key !== shown) put(element, draw(...data));
    shown = key;
  };
  return element;
}

export const card = (title, extra, ...children) =>
  h("section", { class: "card" }, h("header", { class: "row" }, h("h2", {}, title), extra), children);

export const body = (...children) => h("div", { class: "body" }, children);
export const soft = (...children) => h("span", { class: "soft" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);
export const wrapped = (text) => h("span", { class: "wrap", title: text }, text);

export const callout = (tone, title, ...children) =>
  h("section", { class: `card callout ${tone}` }, h("h2", {}, title), children);

// `columns` maps each heading to a function of a row.
export function table(columns, rows) {
  const cells = (row) => Object.values(columns).map((cell) => h("td", {}, cell(row)));
  const head = h("thead", {}, h("tr", {}, Object.keys(columns).map((name) => h("th", {}, name))));
  return h("div", { class: "scroll" }, h("table", {}, head, h("tbody", {}, rows.map((row) => h("tr", {}, cells(row))))));
}

export const facts = (pairs) =>
  h("dl", { class: "facts" }, Object.entries(pairs).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));

export const field = (label, control) => h("label", {}, label, control);
export const checkbox = (name, label) => h("label", { class: "check" }, h("input", { name, type: "checkbox" }), label);

// `options` holds pairs of value and label.
export const select = (name, options, chosen) =>
  h("select", { name }, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
