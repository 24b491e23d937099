// What every part of the page uses. Names reach the document only as text nodes and attributes, never as markup.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (count) => count.toLocaleString("en");
export const images = (count) => `${number(count)} image${count === 1 ? "" : "s"}`;

/** Lets a long name wrap after its underscores, and not in the middle of a word. */
const breakable = (child) => (typeof child === "string" ? child.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]).slice(0, -1) : child);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flatMap(breakable));
  return made;
}

export const picture = (id, alt = "", size = "small") => element("img", { src: `/images/${id}.jpg?size=${size}`, alt, loading: "lazy", draggable: false });

const drawn = new WeakMap();

/** Makes the children afresh only if `what` differs, so that focus and scrolling stay. */
export function fill(parent, what, make) {
  const key = JSON.stringify(what);
  const differs = drawn.get(parent) !== key;
  if (differs) parent.replaceChildren(...make());
  drawn.set(parent, key);
  return differs;
}

/** It is hidden if there is no text. */
export function set(id, text, properties = {}) {
  if ($(id).textContent !== (text || "")) $(id).textContent = text || "";
  Object.assign($(id), { hidden: !text, ...properties });
}

export function value(id, text, placeholder = "") {
  if ($(id).value !== text) $(id).value = text;
  if (placeholder) $(id).placeholder = placeholder;
}

/** GET without a body and POST with one. A refusal becomes an Error with the service's own words and choices. */
export async function request(path, body) {
  const json = { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const options = body === undefined ? {} : { method: "POST", ...(body instanceof FormData ? { body } : json) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The service does not answer. Is `pcoc serve` still running? All that it confirmed is saved.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.detail ?? `The service failed (${response.status}).`), { choices: answer.choices });
}

export const call = (path, body) => request(path, body).then((response) => (response.status === 204 ? null : response.json()));
