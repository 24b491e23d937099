// What the reviewer means by a key or a click. Each action carries what was on show.

import { changed, chosen, classId, openTiles, state, toast } from "./state.js";
import { answer, send } from "./sync.js";
import { openNext } from "./views.js";

const GLANCE = 350; // Milliseconds. A card that has been up for less has not been seen.

const idsOf = (tiles) => tiles.map((tile) => tile.id);
const confirmed = (tiles) => Object.fromEntries(tiles.filter((tile) => tile.class_id).map((tile) => [tile.id, tile.class_id]));

// What counts is when a key or a button was pressed. A busy browser may get to it much later.
let input;
for (const kind of ["keydown", "click"]) addEventListener(kind, (event) => (input = event), { capture: true });
const unseen = (shown) => input.timeStamp - shown.at < GLANCE;

/** What undo brings back. The images beyond those on show can be fetched again. */
const record = () => structuredClone({ tab: state.tab, text: state.text, view: state.view && { ...state.view, tiles: state.view.tiles.slice(0, state.view.shown) } });

/** Greys out the images where they are. The next card comes if most of this one has been dealt with. */
function finish(ids, whole) {
  const view = state.view;
  if (!view) return changed();
  view.done.push(...ids);
  view.selected = view.selected.filter((id) => !ids.includes(id));
  if (whole || !openTiles().length) openNext(view);
  changed();
}

function onSelection(route, fields = {}) {
  const [view, tiles] = [state.view, chosen()];
  const ids = idsOf(tiles);
  const whole = view.all && ids.length >= Math.max(2, openTiles().length - ids.length);
  send({ route, hides: whole ? [...ids, ...(fields.dropped ?? [])] : ids, body: { ids, was: confirmed(tiles), seen: record(), ...fields } });
  Object.assign(view, { all: false, label: null });
  state.text = "";
  finish(ids, whole);
}

export function name() {
  const [view, typed] = [state.view, state.text.trim()];
  if (!view || (!typed && unseen(view))) return;
  if (!chosen().length) return toast("Select the images to name first.", true);
  if (!typed && view.label === null) return toast("Type a name first.", true);
  const dropped = view.all ? idsOf(openTiles()).filter((id) => !view.selected.includes(id)) : [];
  const naming = typed ? { label: typed, class_id: classId(typed) } : { label: view.label, class_id: view.class_id };
  onSelection(view.kind === "check" ? "check" : "label", { ...naming, dropped });
}

/** The second button: its route and its text, or nothing. */
export function other() {
  const remove = ["remove", "Remove"];
  const special = { class: remove, suspects: remove, skipped: ["unskip", "Bring back"], dropped: ["take-back", "Take back"] };
  return !state.view || state.view.kind === "check" ? null : (special[state.view.kind] ?? ["skip", "Skip"]);
}

export function doOther(only) {
  const [route] = other() ?? [];
  if (route && route === (only ?? route) && !unseen(state.view) && chosen().length) onSelection(route);
}

/** From the viewer. With `keep`, it says that a taught image's label is right. */
export function nameOne(keep = false) {
  const one = state.viewer;
  const label = keep ? one.taught_as : one.text.trim() || one.suggested;
  if (!one.text && unseen(one)) return;
  if (!label) return toast("Type a name first.", true);
  const route = keep || state.view?.kind === "check" ? "check" : "label";
  send({ route, hides: [one.id], body: { ids: [one.id], was: confirmed([one]), seen: record(), label, class_id: classId(label) } });
  state.viewer = null;
  finish([one.id], false);
}

export function rename() {
  const { of, old, text } = state.renaming;
  const [label, into] = [text.trim(), classId(text.trim())];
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

function restore(seen) {
  if (!seen?.view) return;
  const view = { ...seen.view, at: performance.now() };
  Object.assign(state, { tab: seen.tab, text: seen.text, view });
}

/** An action that is still a question is only withdrawn. */
export function undo() {
  const question = state.questions.findLast((one) => one.hides);
  if (question && !state.waiting.length) return restore(question.body.seen), answer(question);
  const then = (found) => {
    restore(found.seen);
    toast(`Undone: ${found.undone}.`);
  };
  send({ route: "undo", then });
}

export function redo() {
  const then = (found) => {
    Object.assign(state, { view: null, text: "" });
    toast(`Redone: ${found.undone}.`);
  };
  send({ route: "redo", then });
}
