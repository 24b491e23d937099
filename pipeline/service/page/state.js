// All that the page knows. Other files change it and call `changed`, and only draw.js shows it.

sessionStorage.window ??= Math.random().toString(36).slice(2);

export const PAGE = 60;
export const state = {
  window: sessionStorage.window,
  by: localStorage.by ?? "",
  review: null, // The service's last answer.
  audit: { suspects: [], alike: [] },
  problem: null, // Why there is no newer one.
  tab: "review",
  doubtful: false,
  view: null, // The images on show, and their selection. They do not change under the reviewer.
  place: 0, // In the list, where the next card is taken from.
  text: "", // The name that is being typed.
  waiting: [], // Actions that the service has not yet answered, the oldest first.
  sent: [], // Those that it has taken, but that `review` does not show yet.
  questions: [], // Those that it did not take, each with a text and choices.
  uploads: { done: 0, total: 0 },
  viewer: null,
  renaming: null,
  listing: null, // The names that are being typed or pasted.
  dragging: false,
  toast: null,
};

export const listeners = [];
export const changed = () => listeners.forEach((listener) => listener());

export function toast(text, bad = false) {
  const shown = (state.toast = { text, bad });
  setTimeout(() => state.toast === shown && ((state.toast = null), changed()), bad ? 9000 : 3500);
  changed();
}

/** The images that have been dealt with, although `review` may not say so yet. */
export const dealtWith = () => new Set([...state.waiting, ...state.sent, ...state.questions].flatMap((action) => action.hides ?? []));

export const classId = (label) => state.review.classes.find((one) => one.label === label.normalize("NFC"))?.id ?? null;

/** The tiles on show that have not been dealt with. */
export const openTiles = (view = state.view) => view?.tiles.slice(0, view.shown).filter((tile) => !view.done.includes(tile.id)) ?? [];

export const chosen = (view = state.view) => openTiles(view).filter((tile) => view.selected.includes(tile.id));
