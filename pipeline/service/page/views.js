// What is shown when an entry is opened, and where the reviewer goes next.

import { CHECK, entries } from "./entries.js";
import { begin, chosen, idsOf, openTiles, settle } from "./selection.js";
import { call, images } from "./shared.js";
import { PAGE, changed, checking, classId, dealtWith, onPanel, state, toast, update } from "./state.js";

const WORK = ["new", "probably", "known", "alone"]; // The others are opened only by hand.
const asTiles = (ids) => ids.map((id) => ({ id }));

/** `next` are further views, each an entry with its `tiles`. After the last comes the tab `back`, or the next card. */
function show({ key, kind, text, about = "", label = null, starts = "pick", mode = starts, clicked = [], size, next = [], back = null }, tiles) {
  const seen = { class_id: label === null ? null : classId(label), revision: state.review.revision, at: performance.now() };
  const shown = Math.min(tiles.length, PAGE);
  const view = { key, kind, text, about, label, starts, mode, clicked, anchor: null, size: size ?? tiles.length, tiles, shown, done: [], next, back, ...seen };
  settle(view);
  update({ view });
}

const tilesOf = (key) => (key === "suspects" ? state.audit.suspects : call(`/review/images?card=${key}&doubtful_first=${state.doubtful}`));

let asked = 0;
/** Shows what `find` gives, unless the reviewer has gone elsewhere meanwhile. */
async function showWhenFound(entry, find) {
  const mine = ++asked;
  const { view, tab } = state;
  try {
    const tiles = await find();
    const gone = dealtWith();
    const still = mine === asked && state.tab === tab && (state.view === view || !state.view);
    if (still) show({ ...entry, size: null }, tiles.filter((tile) => !gone.has(tile.id)));
  } catch (error) {
    toast(error.message, true);
  }
}

export function open(entry) {
  state.place = Math.max(0, entries().findIndex((other) => other.key === entry.key));
  if (!entry.ids?.length) return showWhenFound(entry, () => tilesOf(entry.key));
  asked++;
  show(entry, asTiles(entry.ids));
}

/** The card at the reviewer's place in the list, or the nearest that nobody else has open. */
function nextCard() {
  const work = entries().filter((entry) => state.tab === "classes" || (entry.ids?.length && WORK.includes(entry.kind)));
  const nearest = [...work.slice(state.place), ...work.slice(0, state.place).reverse()];
  return nearest.find((entry) => !state.review.elsewhere[entry.key]) ?? nearest[0];
}

export function openNext(last = null) {
  if (last?.next.length) {
    const [first, ...next] = last.next;
    return show({ ...first, next, back: last.back }, first.tiles);
  }
  if (last?.back) return update({ view: null, tab: last.back, panel: null });
  const stays = last && !WORK.includes(last.kind) && entries().find((entry) => entry.key === last.key && (entry.ids?.length ?? true));
  const entry = stays || nextCard();
  const place = state.place;
  state.view = null;
  if (entry) open(entry);
  update({ place });
}

/** Before the reviewer goes somewhere by hand. Back returns here, and a name that was typed does not follow. */
export function leave() {
  history.replaceState(state.view && { mode: state.view.mode, clicked: state.view.clicked }, "");
  history.pushState(null, "");
  Object.assign(state, { text: "", restored: false, unfolded: false });
}

/** The tab and the key that the address names. */
export function address() {
  const [tab, key = ""] = location.hash.slice(1).split("/");
  return { tab: ["classes", "accept", "results"].includes(tab) ? tab : "review", key };
}

/** After a reload or Back, with the `selection` that was left there. */
export function resume(key, selection) {
  if (onPanel()) return;
  const entry = entries().find((one) => one.key === key);
  if (entry) return open({ ...entry, ...selection });
  if (key.startsWith("like-")) return like(key.replace("like-", ""));
  if (key.startsWith("search-")) return search(decodeURIComponent(key.replace("search-", "")));
  openNext();
}

export function step(by) {
  const list = entries();
  const at = list.findIndex((entry) => entry.key === state.view?.key);
  const entry = list[at < 0 ? Math.min(state.place, list.length - 1) : at + by];
  if (!entry) return;
  leave();
  open(entry);
}

/** A card comes with only its first images. */
async function fetchRest(view) {
  if (view.tiles.length >= view.size) return;
  const all = await tilesOf(view.key);
  const have = new Set([...idsOf(view.tiles), ...dealtWith()]);
  view.tiles.push(...all.filter((tile) => !have.has(tile.id)));
  view.size = view.tiles.length;
}

export async function more(count = PAGE) {
  const view = state.view;
  await fetchRest(view);
  view.shown = Math.min(view.tiles.length, view.shown + count);
  changed();
}

/** Of a collection, "all" includes the images that are not on show yet. */
export async function toggleAll() {
  const view = state.view;
  if (!view) return;
  const mode = chosen().length ? "pick" : "drop";
  if (mode === "drop" && view.starts === "pick" && view.shown < view.size) await more(Infinity);
  begin(view, mode);
  settle(view);
  changed();
}

export function search(name) {
  const words = state.review.reads_words;
  const text = `${words ? "Found for" : "Names with"} “${name}”`;
  const about = words ? "Files and folders of that name, and then the images that the words fit best." : "";
  const query = encodeURIComponent(name);
  return showWhenFound({ key: `search-${query}`, kind: "found", text, about }, () => call(`/review/search?name=${query}`));
}

export const like = (id) =>
  showWhenFound({ key: `like-${id}`, kind: "found", text: "More like this", about: "Unconfirmed images, the most alike first." }, () => call(`/review/like/${id}`));

export function showOverruled({ tiles }) {
  state.tab = "review";
  show({ key: "overruled", kind: "found", text: "Changed by someone else" }, tiles);
}

/** The whole group, on show or not. An image that was clicked stays so in its part. */
export async function split() {
  const view = state.view;
  await fetchRest(view);
  const ids = idsOf(view.tiles).filter((id) => !view.done.includes(id));
  const halves = await call("/review/split", { ids });
  if (state.view !== view) return;
  const [first, second] = halves.map((half, n) => ({ ...view, text: `${view.text}, part ${n + 1}`, size: half.length, tiles: asTiles(half), next: [] }));
  show({ ...first, next: [second, ...view.next] }, first.tiles);
  toast(`Split into ${images(first.size)} and ${images(second.size)}. The second part comes next.`);
}

/** Further random images, a page at a time. Then the reviewer is back where they asked for them. */
export async function checkMore(count, bySample) {
  const tiles = await call(`/review/draw?count=${count}&by_sample=${bySample}`);
  if (!tiles.length) return toast("Every image has been checked or confirmed.");
  const total = Math.ceil(tiles.length / PAGE);
  const page = (_, n) => ({ ...CHECK, key: "draw", text: total > 1 ? `Check, page ${n + 1} of ${total}` : "Check", tiles: tiles.slice(n * PAGE, (n + 1) * PAGE) });
  const [first, ...next] = Array.from({ length: total }, page);
  const back = state.tab;
  state.tab = "review";
  show({ ...first, next, back }, first.tiles);
}

let viewing = 0;
export async function view(id) {
  const mine = ++viewing;
  const wasOpen = state.viewer;
  const found = await call(`/images/${id}`);
  if (mine !== viewing || (wasOpen && !state.viewer)) return;
  const text = state.viewer?.dealtWith ? state.viewer.text : ""; // What was typed meanwhile is meant for this one.
  const best = found.top[0]?.probability > found.p_novel ? found.top[0].label : null;
  update({ viewer: { id, ...found, suggested: checking() ? null : best, text, at: performance.now() } });
}

/** The open image before or after this one, on show. */
export function beside(id, by) {
  const ids = idsOf(state.view?.tiles.slice(0, state.view.shown) ?? []);
  const at = ids.indexOf(id);
  const open = new Set(idsOf(openTiles()));
  const further = by > 0 ? ids.slice(at + 1) : ids.slice(0, at).reverse();
  return at < 0 ? undefined : further.find((other) => open.has(other));
}

export function turn(by) {
  const id = beside(state.viewer.id, by);
  if (id) view(id);
}
