// A page's title, description and action buttons.

import { createElement } from "../dom.js";

export function renderPageHeader(title, description, ...actions) {
  const text = createElement("div", createElement("h1", title), createElement("p", description));
  return createElement("header.page-header", text, createElement("div.row", actions));
}
