import { h } from "./dom.js";
import { POINTS } from "./store.js";

// A young history is stretched over at least so many points.
const LEAST_POINTS = 30;
const HEADROOM = 1.15;

// Each layer is an area, from the back to the front. `floor` draws a dashed line.
export function chart(label, layers, { least = 0, floor = null } = {}) {
  const top = Math.max(least, ...layers.flat().map((value) => (value ?? 0) * (floor === null ? HEADROOM : 1))) || 1;
  const y = (value) => (38 - (36 * (value ?? 0)) / top).toFixed(1);
  const shapes = layers.map((values, depth) => {
    const step = 100 / (Math.min(POINTS, Math.max(LEAST_POINTS, values.length)) - 1);
    const x = (index) => (100 - (values.length - 1 - index) * step).toFixed(1);
    const line = values.map((value, index) => `${x(index)} ${y(value)}`).join("L");
    const back = depth < layers.length - 1 ? "back" : null;
    return line && [h("path.area", { class: back, d: `M${x(0)} 40L${line}V40z` }), h("path.line", { class: back, d: `M${line}` })];
  });
  const guides = floor === null ? [] : [floor, top].map((it) => h("line.guide", { x1: 0, x2: 100, y1: y(it), y2: y(it) }));
  return h("svg.chart", { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": label }, guides, shapes);
}

export function tile(kind, title, value, note, picture) {
  return h("section.tile", { class: kind }, h("h2", {}, title), h("p.value", {}, value), h("p.note", {}, note), picture);
}

export function meter(label, part) {
  return h("progress", { max: 1, value: Math.min(1, part || 0).toFixed(3), "aria-label": label });
}
