// The Review tab. The card on show is kept as it is, however the suggestions change behind it.

import { grid } from "./grid.js";
import { $, call, images, percent, showEmpty, showList, showWork, toast } from "./shared.js";

const SECTIONS = { new: "Proposed new groups", probably: "Worth a look", known: "Known classes", alone: "Others", skipped: "Others" };
let state = null;
let card = null;
let after = null; // The card just finished, whose next page comes first.
const history = [];

const suggested = (one) => (one.kind === "known" || one.kind === "probably" ? one.label : "");
const isShown = (one) => card !== null && (one.kind === "new" || one.kind === "probably" ? one.ids.some((id) => id === card.ids[0]) : one.kind === card.kind && one.label === card.label);

function title(one) {
  const fixed = { new: "New group", alone: "In no group", skipped: "Skipped" };
  return fixed[one.kind] ?? (one.kind === "probably" ? `Probably ${one.label}` : one.label);
}

function advice(one) {
  const amount = one.size > one.ids.length ? `${one.ids.length} of ${images(one.size)}` : images(one.size);
  const nearest = one.label === null ? "" : `, ${percent(one.sure)} likely to be new. The nearest class is ${one.label}`;
  return {
    new: `${amount}${nearest}. Click the odd ones out, and name the rest.`,
    probably: `${amount} that keep apart from its taught images. Confirm them, or give them another name.`,
    known: `${amount}, ${percent(one.sure)} sure on average. Click the odd ones out, and confirm the rest.`,
    alone: `${amount} that fit no class and no group. Select some that belong together, and name them.`,
    skipped: `${amount} that you put aside. Select some, and name them.`,
  }[one.kind];
}

function open(one) {
  card = one;
  showWork(title(one), advice(one));
  $("name").value = suggested(one);
  grid.show(one.ids.map((id) => ({ id })), one.kind !== "alone" && one.kind !== "skipped");
  list();
}

function list() {
  showList(state.cards.map((one, i) => ({
    section: SECTIONS[one.kind],
    text: one.kind === "new" ? `New group ${i + 1}` : title(one),
    count: one.size,
    id: one.ids[0],
    kind: one.kind,
    current: isShown(one),
    open: () => open(state.cards[i] ?? one),
  })));
}

function explainEmpty() {
  const { confirmed, skipped, left } = state.counts;
  if (state.embedding) showEmpty("Reading your images…", "The first suggestions appear here in a moment.");
  else if (left > 0) showEmpty("Working out suggestions…", "This takes a few seconds.");
  else if (confirmed + skipped > 0) showEmpty("All done", `${images(confirmed)} confirmed and ${skipped} skipped. Export the CSV, or add more images.`);
  else showEmpty("No images to review", "Drop images on this page or press Add images. For a whole folder, start pcoc serve with --inbox FOLDER.");
}

/** Leaves the card once most of it is dealt with. After a few picks it stays, with those greyed out. */
function settle(ids, caption, whole) {
  history.push(card);
  grid.finish(ids, caption);
  if (whole || grid.selected().length + grid.unselected().length === 0) [after, card] = [card, null];
}

const mostOf = (ids) => $("grid").className === "dropping" && ids.length > 1 && ids.length >= grid.unselected().length;

export const review = {
  enter() {
    card = null;
  },

  update(now) {
    state = now;
    if (card === null) {
      const cards = state.cards.filter((one) => one.kind !== "skipped");
      const next = cards.find((one) => one.kind === "known" && after?.kind === "known" && one.label === after.label) ?? cards[0];
      after = null;
      next ? open(next) : explainEmpty();
    }
    list();
  },

  buttons(count, name) {
    const verb = card && name === suggested(card) && name ? "Confirm" : state?.labels.includes(name) ? "Assign" : "Name";
    return [`${verb} ${images(count)}`, card?.kind === "skipped" ? null : "Skip"];
  },

  async name(ids, label) {
    const whole = mostOf(ids);
    await call("/review/label", { ids, label, dropped: whole ? grid.unselected() : [] });
    toast(`Taught ${images(ids.length)} as ${label}.`);
    settle(ids, label, whole);
  },

  async other(ids) {
    const whole = grid.unselected().length === 0;
    await call("/review/skip", { ids });
    toast(`Skipped ${images(ids.length)}.`);
    settle(ids, "skipped", whole);
  },

  undone(ids) {
    const last = history.pop();
    if (last && ids.some((id) => last.ids.includes(id))) open(last);
    else card = null;
  },

  step(by) {
    const next = state.cards[state.cards.findIndex(isShown) + by];
    if (next) open(next);
  },
};
