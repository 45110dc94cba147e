// Builds elements. A string child always becomes a text node, so no data can turn into markup.

const SVG_TAGS = new Set(["svg", "g", "rect", "path", "title"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "ontoggle"];

export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

// Makes `shown` look like `wanted` in place, so a refresh disturbs no focus, selection or typing.
// Elements with different `data-key`s are different things, and a <details> owns what it has loaded.
export function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName || shown.dataset?.key !== wanted.dataset?.key) {
    shown.replaceWith(wanted);
  } else if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else if (shown.nodeName !== "DETAILS") {
    patchAttributes(shown, wanted);
    const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
    fresh.forEach((child, index) => (old[index] ? patch(old[index], child) : shown.append(child)));
    old.slice(fresh.length).forEach((child) => child.remove());
  }
}

function patchAttributes(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "aria-busy") shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  for (const name of HANDLERS) shown[name] = wanted[name];
}
