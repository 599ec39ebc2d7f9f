// A saga's graph, left to right.
import { h, svg } from "./dom.js";

const [LEAST_WIDTH, HEIGHT, GAP_X, GAP_Y, ORIGIN, PAD, INSET] = [216, 106, 60, 22, 34, 6, 12];
// Of one letter in a step's details, which are in a font of fixed width.
const DETAIL_LETTER = 6.62;
const KINDS = { command: "sends", local: "local", wait: "waits", lock: "locks", sleep: "sleeps", reaction: "reacts", nothing: "undo only" };

// `about(step)` gives its `marks`, as pairs of tone and text with the gravest first, and perhaps an `href`.
export function graph({ start, steps }, about) {
  const { places, width, height } = layout(steps);
  const origin = { x: ORIGIN, y: (height - HEIGHT) / 2, width: 0 };
  const edges = steps.flatMap((step) => step.kind === "reaction" ? [] :
    step.edges.map(({ from, outcome }) => edge(places.get(from) ?? origin, places.get(step.name), outcome)));
  // It shrinks to fit while it stays legible, and then scrolls.
  const style = { minWidth: `${0.75 * width}px` };
  const drawing = svg("svg", { class: "graph", style, width, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The saga's steps" },
    edges,
    svg("circle", { class: "origin", cx: ORIGIN - 8, cy: height / 2, r: 6 }, svg("title", {}, start)),
    svg("text", { class: "note", x: ORIGIN - 8, y: height / 2 + 22, "text-anchor": "middle" }, "start"),
    steps.map((step) => node(step, places.get(step.name), about(step))));
  return h("div", { class: "body scroll" }, drawing);
}

// Steps come in an order that their edges allow. Reactions follow no step, and get the last column.
function layout(steps) {
  const [depths, columns] = [new Map(), []];
  const deepest = (names) => Math.max(-1, ...names.map((name) => depths.get(name) ?? -1));
  for (const step of steps) {
    const depth = 1 + deepest(step.kind === "reaction" ? [...depths.keys()] : step.edges.map((each) => each.from));
    if (step.kind !== "reaction") depths.set(step.name, depth);
    (columns[depth] ??= []).push(step);
  }
  const rows = Math.max(1, ...columns.map((column) => column.length));
  const places = new Map();
  // Each step goes near the height of those that it follows, so that few edges cross.
  const pull = ({ edges }) => edges.reduce((sum, { from }) => sum + (places.get(from)?.y ?? 0), 0) / edges.length;
  let right = ORIGIN;
  for (const column of columns) {
    const [x, width] = [right + GAP_X, Math.max(LEAST_WIDTH, ...column.map(headingWidth))];
    column.toSorted((a, b) => pull(a) - pull(b)).forEach(({ name }, row) =>
      places.set(name, { x, y: GAP_Y + (row + (rows - column.length) / 2) * (HEIGHT + GAP_Y), width }));
    right = x + width;
  }
  return { places, width: right + PAD, height: rows * (HEIGHT + GAP_Y) + GAP_Y };
}

const ruler = document.createElement("canvas").getContext("2d");

// A name is never cut, since two may differ anywhere. The sizes are those of `.name` and `.note` in figures.css.
function headingWidth(step) {
  const measure = (size, text) => Object.assign(ruler, { font: `${size} ${getComputedStyle(document.body).fontFamily}` }).measureText(text).width;
  return Math.ceil(3 * INSET + measure("700 14px", step.name) + measure("10.5px", noteOf(step)));
}

const noteOf = (step) =>
  [step.after.startsWith("any_of") && "any", step.fan_out && "each", step.pivot ? "pivot" : KINDS[step.kind]].filter(Boolean).join(" · ");

function edge(from, to, outcome) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + HEIGHT / 2, to.x - 7, to.y + HEIGHT / 2];
  const bend = (xa, ya, xb, yb) => `C${(xa + xb) / 2},${ya} ${(xa + xb) / 2},${yb} ${xb},${yb}`;
  // One that skips a column goes over the top, where no step can hide it.
  const [lane, out, back] = [GAP_Y / 3, x1 + GAP_X, to.x - GAP_X];
  const route = out < to.x ? `${bend(x1, y1, out, lane)}H${back}${bend(back, lane, x2, y2)}` : bend(x1, y1, x2, y2);
  return [
    svg("path", { class: `edge ${outcome}`, d: `M${x1},${y1}${route}` }, svg("title", {}, outcome)),
    svg("path", { class: "tip", d: `M${x2},${y2 - 4}l7,4l-7,4z` }),
  ];
}

function node(step, { x, y, width }, { marks, href }) {
  const types = step.lock ?? (step.sends.length ? step.sends : step.awaits).join(", ");
  const by = step.key ? `by ${step.key}` : "";
  const undo = step.compensations.length ? `undo ${step.compensations.join(", ")}` : "";
  const letters = Math.floor((width - 2 * INSET) / DETAIL_LETTER);
  const text = (kind, top, content) => svg("text", { class: kind, x: INSET, y: top }, content);
  const lines = [marks.slice(0, Math.floor(marks.length / 2)), marks.slice(Math.floor(marks.length / 2))];
  return svg(href ? "a" : "g", { key: step.name, href, class: `node ${marks[0][0]}`, transform: `translate(${x},${y})`, "data-step": step.name },
    svg("title", {}, [step.name, `after ${step.after}`, types, by, undo, ...marks.map(([, said]) => said)].filter(Boolean).join("\n")),
    svg("rect", { class: "box", width, height: HEIGHT, rx: 9 }),
    text("name", 23, step.name),
    svg("text", { class: "note", x: width - INSET, y: 22, "text-anchor": "end" }, noteOf(step)),
    text("detail", 42, cut(types, letters)),
    text("detail", 57, cut(by || undo, letters)),
    by && undo && text("detail", 72, cut(undo, letters)),
    lines.map((line, row) => text("marks", (by && undo ? 85 + 14 * row : 78 + 16 * row), line.map(([tone, said], index) =>
      svg("tspan", { class: `mark ${tone}`, dx: index && 9 }, said)))));
}

// In the middle: the types of one service begin alike.
const cut = (text, length) => (text.length > length ? `${text.slice(0, length / 3)}…${text.slice(1 - Math.ceil((2 * length) / 3))}` : text);
