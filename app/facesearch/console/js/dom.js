// DOM construction helpers. Strings become text nodes, so user input is never parsed as HTML.

/**
 * Creates an element from a `tag.class` selector, optional attributes and children, for example
 * `createElement("a.button", { href, onclick }, "Text")`. An `on...` attribute adds a listener.
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isRenderable(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replaces the children of `element` and returns it. Flattens arrays; skips nullish and false. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isRenderable));
  return element;
}

function isRenderable(value) {
  return value !== null && value !== undefined && value !== false;
}
