// Two charts in SVG.

import { svg } from "../shared/dom.js";

/** @typedef {{label: string, value: number}} Point */

const PLOT_HEIGHT = 160;
const GRID_LINES = 4;
const LABEL_EVERY = 4;

/**
 * Columns over time; the last is drawn as still growing. Widths are percentages, so the chart
 * fits any screen and its text keeps its size.
 * @param {Point[]} points
 * @param {(value: number) => string} format
 */
export function columns(points, format) {
  const step = roundStep(Math.max(1, ...points.map(({ value }) => value)) / GRID_LINES);
  const y = (/** @type {number} */ value) => PLOT_HEIGHT * (1 - value / (step * GRID_LINES));
  const x = (/** @type {number} */ slots) => `${(100 * slots) / points.length}%`;

  const grid = Array.from({ length: GRID_LINES + 1 }, (_, i) => i * step).flatMap((value) => [
    svg("line", { x2: "100%", y1: y(value), y2: y(value) }),
    svg("text", { x: -8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const bars = points.flatMap(({ label, value }, i) => {
    const age = points.length - 1 - i;
    const box = { x: x(i + 0.15), width: x(0.7), y: y(value), height: PLOT_HEIGHT - y(value) };
    return [
      svg(
        "rect",
        { ...box, rx: 3, class: age === 0 && "growing" },
        svg("title", {}, format(value)),
      ),
      age % LABEL_EVERY === 0 &&
        svg("text", { x: x(i + 0.5), y: PLOT_HEIGHT + 18, "text-anchor": "middle" }, label),
    ];
  });
  const summary = points.map(({ label, value }) => `${label}: ${format(value)}`).join(", ");
  const size = { width: "100%", height: PLOT_HEIGHT + 20 };
  return svg("svg", { ...size, role: "img", "aria-label": summary }, ...grid, ...bars);
}

/**
 * The least round number that is at least `least`.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 3, 4, 5, 6, 8].find((n) => n * power >= least) ?? 10);
}

/**
 * Shares of a whole, coloured in order. Its legend carries the figures.
 * @param {number[]} values
 */
export function ring(values) {
  const total = values.reduce((sum, value) => sum + value, 0);
  let start = 0;
  const arcs = values.map((value, i) => {
    const share = (100 * value) / total;
    start += share;
    return svg("circle", {
      r: 40,
      pathLength: 100,
      "stroke-dasharray": `${Math.max(share - 0.8, 0)} 100`,
      "stroke-dashoffset": share - start,
      "--colour": `var(--series-${i})`,
    });
  });
  return svg("svg", { viewBox: "-50 -50 100 100", "aria-hidden": "true" }, ...arcs);
}
