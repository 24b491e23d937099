// A view keeps only its mode and the images that were clicked. The selection, the rejections and the sentence above
// the images all follow from those two, so they cannot disagree.
//
//   "drop": all are selected but the clicked ones, which are rejected.
//   "pick": only the clicked ones are selected, and nothing is said of the others.

import { changed, state } from "./state.js";

export const idsOf = (tiles) => tiles.map((tile) => tile.id);

/** The tiles on show that have not been dealt with. */
export function openTiles(view = state.view) {
  const done = new Set(view?.done);
  return view?.tiles.slice(0, view.shown).filter((tile) => !done.has(tile.id)) ?? [];
}

export function chosen(view = state.view) {
  const clicked = new Set(view?.clicked);
  return openTiles(view).filter((tile) => clicked.has(tile.id) === (view.mode === "pick"));
}

export function clickedOut(view = state.view) {
  const clicked = new Set(view.mode === "drop" ? view.clicked : []);
  return openTiles(view).filter((tile) => clicked.has(tile.id));
}

export function begin(view, mode) {
  Object.assign(view, { mode, clicked: [], anchor: null });
}

/** With nothing left selected, a click can only pick. */
export function settle(view) {
  if (view.mode === "drop" && !chosen(view).length) begin(view, "pick");
}

/** It does not change while the reviewer clicks, or the images would move under the pointer. */
export function sentence(view) {
  const ending = view.label === null ? "type a name and press Enter" : "press Enter, or type another name";
  if (view.mode === "drop") return `Click those that do not belong, then ${ending}.`;
  const purpose = { class: "move or remove", suspects: "move or remove", checked: "correct" }[view.kind] ?? "name";
  return `Click those to ${purpose}, then ${ending}. The others stay as they are.`;
}

/** With `range`, all since the last click become as that one is. */
export function toggle(id, range) {
  const view = state.view;
  const ids = idsOf(openTiles());
  const clicked = new Set(view.clicked);
  const from = range && ids.includes(view.anchor) ? view.anchor : id;
  const on = from === id ? !clicked.has(id) : clicked.has(from);
  const [start, end] = [ids.indexOf(from), ids.indexOf(id)].sort((a, b) => a - b);
  for (const one of ids.slice(start, end + 1)) on ? clicked.add(one) : clicked.delete(one);
  Object.assign(view, { clicked: [...clicked], anchor: id });
  settle(view);
  changed();
}
