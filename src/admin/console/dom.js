// Pages are described anew each second and patched in, which keeps focus and selections.
// Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const SHAPES = new Set(["svg", "path", "line"]);

// `name` is a tag with its classes, as in "p.note".
export function h(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const attributes = { ...properties, class: [...classes, properties.class].filter(Boolean).join(" ") || null };
  return { tag, attributes, children: children.flat(Infinity) };
}

function create({ tag }) {
  if (tag === undefined) return document.createTextNode("");
  return SHAPES.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(element, attributes) {
  const before = element.described?.attributes ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) element[name] = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value === undefined || value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

export function patch(parent, children) {
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const identity = (child) => `${child.tag} ${child.attributes?.key ?? child.attributes?.class?.split(" ")[0]}`;
  const unused = Map.groupBy(parent.childNodes, (node) => identity(node.described ?? {}));
  const nodes = wanted.map((child) => unused.get(identity(child))?.shift() ?? create(child));
  [...unused.values()].flat().forEach((node) => node.remove());
  wanted.forEach((child, index) => {
    const node = nodes[index];
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    if (child.tag !== undefined) {
      update(node, child.attributes);
      patch(node, child.children);
      node.described = child;
    } else if (node.data !== String(child)) {
      node.data = child;
    }
  });
}

export function card(title, tools, ...content) {
  return h("section.card", { key: title }, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), content);
}

// The service's sentences mark names with backticks.
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}
