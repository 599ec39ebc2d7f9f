// Line charts of a saga's throughput.
import { body, card, h, svg } from "./dom.js";
import { clock, duration, number } from "./format.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [138, 50, 8, 118];

const ended = (point) => point.completed + point.compensated + point.partial;
const undone = (point) => (ended(point) ? (100 * (point.compensated + point.partial)) / ended(point) : null);

// The monitor has no figures for a time that it has not read up to.
const isKnown = (point) => point.started !== null;

// Each line is a label, a tone, and its value for a point that covers some seconds.
export const RATES = {
  title: "Runs per second", least: 1, format: (value) => `${number(value)}/s`,
  lines: [["started", "started", (point, seconds) => point.started / seconds], ["ended", "completed", (point, seconds) => ended(point) / seconds]],
};
export const LATENCY = {
  title: "Run duration", least: 10, format: duration,
  lines: [["p50", "p50", (point) => point.p50], ["p99", "p99", (point) => point.p99]],
};
export const COMPENSATION = {
  title: "Compensation rate", least: 10, format: (value) => `${number(value)}%`,
  lines: [["of ended", "compensated", undone]],
};

export const chartCard = (kind, throughput) => card(kind.title, legend(kind, throughput), body(chart(kind, throughput)));

// The figures for the whole window.
export function legend({ lines, format }, { total, interval, points }) {
  return h("span", { class: "row push legend" }, lines.map(([label, tone, of]) => {
    const value = isKnown(total) ? of(total, interval * points.filter(isKnown).length) : null;
    return h("span", { class: `dot ${tone}` }, h("b", {}, value === null ? "–" : format(value)), ` ${label}`);
  }));
}

export function chart({ title, lines, format, least }, { interval, points }, width = 340) {
  const values = lines.map(([, , of]) => points.map((point) => (isKnown(point) ? of(point, interval) : null)));
  const top = roundUp(Math.max(least, ...values.flat()));
  const step = (width - LEFT - 2) / (points.length - 1);
  const [x, y] = [(index) => LEFT + index * step, (value) => BOTTOM - ((BOTTOM - TOP) * value) / top];
  const said = (index) => lines.map(([label], line) => `${label}: ${values[line][index] === null ? "–" : format(values[line][index])}`);
  const known = points.filter(isKnown).length;
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title },
    [0, top / 2, top].map((value) => [
      svg("line", { class: "rule", x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, value ? format(value) : "0"),
    ]),
    [[0, "start"], [points.length / 2, "middle"], [points.length - 1, "end"]].map(([index, anchor]) =>
      svg("text", { x: x(index), y: HEIGHT - 4, "text-anchor": anchor }, clock(points[index].at))),
    known < points.length && gap(x(Math.max(0, known - 1)), width),
    lines.map(([, tone], line) => svg("g", { class: tone }, stretches(values[line]).map((each) => curve(each, x, y)))),
    points.map((point, index) =>
      svg("rect", { class: "column", x: x(index) - step / 2, y: TOP, width: step, height: BOTTOM - TOP },
        svg("title", {}, [clock(point.at), ...said(index)].join("\n")))));
}

const gap = (from, to) => [
  svg("rect", { class: "gap", x: from, y: TOP, width: to - from, height: BOTTOM - TOP }),
  to - from > 44 && svg("text", { x: (from + to) / 2, y: TOP + 32, "text-anchor": "middle" }, "no data"),
];

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

// The line breaks where nothing is known or nothing ended: no duration is not a duration of zero.
function stretches(values) {
  const found = [[]];
  values.forEach((value, index) => (value === null ? found.push([]) : found.at(-1).push([index, value])));
  return found.filter((each) => each.length);
}

function curve(stretch, x, y) {
  const line = `M${stretch.map(([index, value]) => `${x(index)},${y(value)}`).join("L")}h0.01`;
  return [svg("path", { class: "area", d: `${line}V${BOTTOM}H${x(stretch[0][0])}Z` }), svg("path", { class: "line", d: line })];
}
