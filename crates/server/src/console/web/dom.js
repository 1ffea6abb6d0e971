// Elements are only ever built here, and a string only ever becomes a text node.

const SVG = new Set(["svg", "path", "line"]);

/**
 * @param {string} spec A tag and its classes, as in "p.note".
 * @param {...any} rest Attributes, if the first is a plain object; then children. Null and false are left out.
 */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) set(element, name, value === true ? "" : String(value));
  }
  element.append(...rest.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

function set(element, name, value) {
  // The content security policy forbids the attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes an element's children like these by changing what differs, so that focus and selection survive. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(old, wanted) {
  const [olds, news] = [[...old.childNodes], [...wanted.childNodes]];
  news.forEach((child, index) => {
    const known = olds[index];
    if (!known) old.append(child);
    else if (known.nodeName !== child.nodeName || keyOf(known) !== keyOf(child)) known.replaceWith(child);
    else if (child instanceof Element) patch(known, child);
    else if (known.data !== child.data) known.data = child.data;
  });
  olds.slice(news.length).forEach((child) => child.remove());
}

const keyOf = (node) => node.dataset?.key;

function patch(old, wanted) {
  for (const name of old.getAttributeNames()) {
    // Whether a menu is open is the user's business.
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  if (old instanceof HTMLInputElement && old.dataset.param && old !== document.activeElement) {
    [old.value, old.checked] = [wanted.value, wanted.checked];
  }
  patchChildren(old, wanted);
}
