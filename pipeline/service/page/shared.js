// What every part of the page uses. Names reach the document only as text nodes and attributes, never as markup.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const images = (count) => `${count.toLocaleString("en")} image${count === 1 ? "" : "s"}`;

/** Lets a long name wrap after its underscores, and not in the middle of a word. */
const breakable = (child) => (typeof child === "string" ? child.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]).slice(0, -1) : child);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flatMap(breakable));
  return made;
}

export const picture = (id, alt = "") => element("img", { src: `/images/${id}.jpg`, alt, loading: "lazy", draggable: false });

/** GET without a body and POST with one. A refusal becomes an Error with the service's own words. */
export async function call(path, body) {
  const json = { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const options = body === undefined ? {} : { method: "POST", ...(body instanceof FormData ? { body } : json) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The service does not answer. Is `pcoc serve` still running? All that it confirmed is saved.");
  });
  const answer = response.status === 204 ? null : await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? `The service failed (${response.status}).`);
  return answer;
}

let hiding;
export function toast(text, bad = false) {
  Object.assign($("toast"), { textContent: text, className: bad ? "bad" : "", hidden: false });
  clearTimeout(hiding);
  hiding = setTimeout(() => ($("toast").hidden = true), bad ? 8000 : 3000);
}

export function showEmpty(title, text) {
  $("empty").children[0].textContent = title;
  $("empty").children[1].textContent = text;
  $("empty").hidden = false;
  $("work").hidden = true;
}

export function showWork(title, subtitle) {
  $("title").textContent = title;
  $("subtitle").textContent = subtitle;
  $("empty").hidden = true;
  $("work").hidden = false;
}

let listed;
/** The side list. An entry is {section, text, count, id, kind, current, open}. It is redrawn only if it differs. */
export function showList(entries) {
  if (listed === (listed = JSON.stringify(entries))) return;
  const rows = entries.flatMap((entry, i) => {
    const parts = [element("span", {}, entry.text), element("small", {}, entry.count.toLocaleString("en"))];
    const button = element("button", { className: entry.kind ?? "", onclick: entry.open, ariaCurrent: String(entry.current) });
    button.append(...(entry.id ? [picture(entry.id)] : []), ...parts);
    const heading = entry.section === entries[i - 1]?.section ? [] : [element("h3", {}, entry.section)];
    return element("li", {}, ...heading, button);
  });
  $("list").replaceChildren(...rows);
}
