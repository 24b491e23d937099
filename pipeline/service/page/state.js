// All that the page knows. Other files change it and call `changed`, and only `draw` shows it.

// The window's id is stored only between two loads, so that a duplicated tab is another reviewer.
const id = sessionStorage.window ?? Math.random().toString(36).slice(2);
addEventListener("pageshow", () => delete sessionStorage.window);
addEventListener("pagehide", () => (sessionStorage.window = id));

export const PAGE = 60;
export const state = {
  window: id,
  by: sessionStorage.by ?? "",
  told: Number(sessionStorage.told ?? 0), // The last change of which the reviewer knows that it overruled them.
  review: null, // The service's last answer.
  audit: { suspects: [], alike: [] },
  panel: null, // What the tabs Accept and Results show.
  target: 0.95,
  problem: null, // Why there is no newer answer.
  tab: "review",
  doubtful: false,
  tiles: localStorage.tiles ?? "fit",
  unfolded: false, // The header and the list, on a phone.
  view: null, // The images on show, and their selection. They do not change under the reviewer.
  resuming: null, // The key and the selection to open, after a reload or Back.
  place: 0, // In the list, where the next card is taken from.
  text: "", // The name that is being typed.
  restored: false, // Whether an undo brought that name back. Typing then replaces it.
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

export function update(values) {
  Object.assign(state, values);
  changed();
}

export function toast(text, bad = false) {
  const shown = { text, bad };
  setTimeout(() => state.toast === shown && update({ toast: null }), bad ? 9000 : 3500);
  update({ toast: shown });
}

/** The images that have been dealt with, although `review` may not say so yet. */
export const dealtWith = () => new Set([...state.waiting, ...state.sent, ...state.questions].flatMap((action) => action.hides ?? []));

export const classId = (label) => state.review.classes.find((one) => one.label === label.normalize("NFC"))?.id ?? null;

export const onPanel = () => ["accept", "results"].includes(state.tab);

/** Whether the names that are typed are answers to a check, and teach nothing. */
export const checking = () => ["check", "checked"].includes(state.view?.kind);
