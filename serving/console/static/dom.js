// Element construction. A string child always becomes a text node, so user data is never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const ICON_PATHS = {
  pass: "M4 12.5l5.5 5.5L20 6.5",
  fail: "M5.5 5.5l13 13M18.5 5.5l-13 13",
  review: "M7.5 8.5a4.5 4.5 0 1 1 6.6 4c-1.4.7-2.1 1.5-2.1 3M12 20v.1",
  invalid: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17zM6 18L18 6",
  alarm: "M12 3.5L2.5 20h19zM12 10v4M12 17v.1",
  hold: "M8.5 5v14M15.5 5v14",
  image: "M3.5 4.5h17v15h-17zM3.5 16l5-5 4 4 3-3 5 5",
};

/** Replace the children of `parent`. Arrays are flattened; null, undefined, false and "" are skipped. */
export function setChildren(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return parent;
}

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Create an HTML element from a selector such as "p.note.muted". A function attribute is an event handler. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = initializeElement(document.createElement(tag), attributes, children);
  element.classList.add(...classNames);
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export function createIcon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICON_PATHS[name] }));
}

/** A label whose state is shown by its icon and its text as well as its colour. */
export function createBadge(state, text) {
  return createElement(`span.badge.${state}`, {}, createIcon(state), text);
}

export function createPanel(className, title, ...children) {
  return createElement(`section.panel.${className}`, {}, createElement("h2", {}, title), children);
}

export function createEmptyState(title, hint) {
  return createElement(
    "div.empty",
    {},
    createElement("strong", {}, title),
    hint && createElement("p", {}, hint),
  );
}

export function createAlert(title, message) {
  const text = createElement("span", {}, createElement("strong", {}, title), " ", message);
  return createElement("p.alert", { role: "alert" }, createIcon("alarm"), text);
}

/** A description list of [term, value] pairs, without those whose value is null or undefined. */
export function createFieldList(pairs) {
  const fields = pairs
    .filter(([, value]) => value != null)
    .map(([term, value]) =>
      createElement("div", {}, createElement("dt", {}, term), createElement("dd", {}, value)),
    );
  return createElement("dl.fields", {}, fields);
}

export function createTable(headings, rows) {
  const headerRow = createElement(
    "tr",
    {},
    headings.map((text) => createElement("th", { scope: "col" }, text)),
  );
  return createElement("table", {}, createElement("thead", {}, headerRow), createElement("tbody", {}, rows));
}

export function createRow(cells, attributes = {}) {
  return createElement(
    "tr",
    attributes,
    cells.map((cell) => createElement("td", {}, cell)),
  );
}

/** Return a function that fills `parent` with `build(data)`, unless `data` equals that of its previous call. */
export function createRenderer(parent, build) {
  let previousJson;
  return (data) => {
    const json = JSON.stringify(data);
    if (json !== previousJson) setChildren(parent, build(data));
    previousJson = json;
  };
}

/** A horizontal bar that is filled to `fraction`, from 0 to 1. */
export function createBar(fraction) {
  const fill = createElement("span");
  fill.style.width = `${100 * fraction}%`;
  return createElement("span.bar", {}, fill);
}

/** The fragment that opens `screen` with the non-empty `parameters`. */
export function buildScreenLink(screen, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return query.size ? `#${screen}?${query}` : `#${screen}`;
}

/** Show a modal form, and resolve to the value of the button that closed it. */
export function showDialog(attributes, ...children) {
  const dialog = createElement("dialog", attributes, createElement("form", { method: "dialog" }, children));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}
