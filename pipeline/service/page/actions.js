// What the reviewer means by a key or a click. Each action carries what was on show.

import { begin, chosen, clickedOut, idsOf, openTiles, settle } from "./selection.js";
import { images } from "./shared.js";
import { changed, checking, classId, state, toast, update } from "./state.js";
import { answer, send } from "./sync.js";
import { beside, openNext, view as viewLarge } from "./views.js";

const GLANCE = 350; // Milliseconds. A card that has been up for less has not been seen.
const RECORDED = 1000; // Images of a view that undo brings back.

const confirmed = (tiles) => Object.fromEntries(tiles.filter((tile) => tile.class_id).map((tile) => [tile.id, tile.class_id]));

// What counts is when a key or a button was pressed. A busy browser may get to it much later.
let input;
for (const kind of ["keydown", "click"]) addEventListener(kind, (event) => (input = event), { capture: true });
const unseen = (shown) => input.timeStamp - shown.at < GLANCE;

/** What undo brings back. */
function record() {
  const { tab, text, view } = state;
  const tiles = view?.tiles.slice(0, RECORDED);
  const size = view?.tiles.length > RECORDED ? RECORDED : view?.size;
  return structuredClone({ tab, text, view: view && { ...view, tiles, size, shown: Math.min(view.shown, RECORDED) } });
}

/** Greys out the images where they are. The next card comes if this one is `over`, or has no image left. */
function finish(ids, over) {
  const view = state.view;
  if (!view) return changed();
  view.done.push(...ids);
  settle(view);
  if (over || !openTiles().length) openNext(view);
  changed();
}

/** A card is over once most of it has been dealt with. Otherwise what is left of it stays, to be picked from. */
function onSelection(route, fields = {}) {
  const view = state.view;
  const tiles = chosen();
  const ids = idsOf(tiles);
  const over = view.starts === "drop" && view.mode === "drop" && ids.length >= Math.max(2, clickedOut().length);
  const hides = over ? [...ids, ...(fields.dropped ?? [])] : ids;
  send({ route, hides, body: { ids, was: confirmed(tiles), seen: record(), ...fields } });
  if (fields.dropped?.length) view.label = null;
  begin(view, "pick");
  Object.assign(state, { text: "", restored: false });
  finish(ids, over);
}

export function name(typed = state.text.trim()) {
  const view = state.view;
  if (!view || (!typed && unseen(view))) return;
  if (!chosen().length) return toast("Select the images to name first.", true);
  if (!typed && view.label === null) return toast("Type a name first.", true);
  const naming = typed ? { label: typed, class_id: classId(typed) } : { label: view.label, class_id: view.class_id };
  if (checking()) return onSelection("check", naming);
  onSelection("label", { ...naming, dropped: idsOf(clickedOut()) });
}

/** The second button: its route and its text, or nothing. */
export function other() {
  const remove = ["remove", "Remove"];
  const back = ["unskip", "Bring back"];
  const special = { class: remove, suspects: remove, skipped: back, accepted: back, dropped: ["take-back", "Take back"] };
  return !state.view || checking() ? null : (special[state.view.kind] ?? ["skip", "Skip"]);
}

export function doOther(only) {
  const [route] = other() ?? [];
  if (route && route === (only ?? route) && !unseen(state.view) && chosen().length) onSelection(route);
}

/** From the viewer, which goes on to the next image. With `keep`, it says that a taught image's label is right. */
export function nameOne(keep = false) {
  const one = state.viewer;
  const label = keep ? one.taught_as : one.text.trim() || one.suggested;
  if (one.dealtWith || (!one.text && unseen(one))) return;
  if (!label) return toast("Type a name first.", true);
  const route = keep || checking() ? "check" : "label";
  const seenAs = checking() ? state.view.tiles.filter((tile) => tile.id === one.id) : [one];
  send({ route, hides: [one.id], body: { ids: [one.id], was: confirmed(seenAs), seen: record(), label, class_id: classId(label) } });
  const next = beside(one.id, 1);
  state.viewer = next ? { ...one, text: "", dealtWith: true } : null;
  if (next) viewLarge(next);
  finish([one.id], false);
}

export function accept() {
  const { token, accepts } = state.panel.found;
  const then = () => toast(`Accepted ${images(accepts)}.`);
  send({ route: "accept", then, body: { target: state.target, token, seen: record() } });
}

export function rename() {
  const { of, old, text } = state.renaming;
  const label = text.trim();
  const into = classId(label);
  if (!label) return toast("Type a name first.", true);
  state.renaming = null;
  if (label === old) return changed();
  const then = () => toast(into ? `Merged ${old} into ${label}.` : `Renamed ${old} to ${label}.`);
  send({ route: "rename", hides: [], then, body: { of, old, label, class_id: into, seen: record() } });
}

export function addNames() {
  const lines = state.listing.text.split("\n");
  state.listing = null;
  toast("Reading the names…");
  const then = () => {
    Object.assign(state, { view: null, place: 0 });
    toast("The names are added.");
  };
  send({ route: "names", hides: [], then, body: { lines } });
}

/** A step of the history may be of a page that had no modes yet, and then the next card comes. */
function restore(seen) {
  if (!seen) return;
  const view = seen.view?.mode ? { ...seen.view, at: performance.now() } : null;
  const text = view ? seen.text : "";
  update({ tab: seen.tab, view, text, restored: true, panel: null });
}

/** Without a choice, the action is given up, and its images come back as they were selected. */
export function withdraw(question) {
  if (question.hides?.length) restore(question.body.seen);
  answer(question);
}

/** An action that is still a question is only withdrawn. */
export function undo() {
  const question = state.questions.findLast((one) => one.hides);
  if (question && !state.waiting.length) return withdraw(question);
  const then = (found) => {
    restore(found.seen);
    toast(`Undone: ${found.undone}.`);
  };
  send({ route: "undo", then });
}

export function redo() {
  const then = (found) => {
    Object.assign(state, { view: null, text: "", restored: false });
    toast(`Redone: ${found.undone}.`);
  };
  send({ route: "redo", then });
}
