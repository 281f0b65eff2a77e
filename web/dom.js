// Describes the page as plain objects, and changes only what differs. Elements then outlive an
// update, with their scroll position and selection. Strings only ever become text or attributes.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);
const descriptions = new WeakMap();

// h("td.number", {title: "…"}, "text", [more, children]). Null and false are left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = rest[0]?.constructor === Object && !rest[0].tag;
  const attributes = hasAttributes ? { ...rest.shift() } : {};
  if (classes.length) attributes.class = classes.join(" ");
  const children = rest.flat(Infinity).filter((child) => child != null && child !== false);
  return { tag, attributes, children };
}

function create(wanted) {
  if (!wanted.tag) return document.createTextNode("");
  if (SVG_TAGS.has(wanted.tag)) return document.createElementNS(SVG, wanted.tag);
  return document.createElement(wanted.tag);
}

function update(node, wanted) {
  if (!wanted.tag) {
    if (node.data !== String(wanted)) node.data = wanted;
    return;
  }
  const before = descriptions.get(node) ?? {};
  for (const name of Object.keys({ ...before, ...wanted.attributes })) {
    const value = wanted.attributes[name];
    if (value === before[name]) continue;
    if (value == null) node.removeAttribute(name);
    // The Content-Security-Policy forbids the attribute, but not the property.
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  descriptions.set(node, wanted.attributes);
  patch(node, wanted.children);
}

export function patch(parent, children) {
  let node = parent.firstChild;
  for (const wanted of children) {
    if (!node || node.localName !== wanted.tag) {
      const fresh = create(wanted);
      if (node) node.replaceWith(fresh);
      else parent.append(fresh);
      node = fresh;
    }
    update(node, wanted);
    node = node.nextSibling;
  }
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}
