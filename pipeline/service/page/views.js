// The entries of the list, and what is shown when one is opened.

import { call, images, percent } from "./shared.js";
import { PAGE, changed, classId, dealtWith, openTiles, state, toast } from "./state.js";

const PICK = "Pick images, type their name and press Enter.";

function ofCard(card, gone) {
  const ids = card.ids.filter((id) => !gone.has(id));
  const drop = "Click those that do not belong";
  const [section, text, subtitle] = {
    new: ["New groups", `New group ${card.number}`, `${percent(card.sure)} likely to be new${card.label === null ? "" : `, and most like ${card.label}`}. ${drop}, type a name and press Enter.`],
    probably: ["Worth a look", `Probably ${card.label}`, `They keep apart from its taught images. ${drop}, then press Enter, or type another name.`],
    known: ["Known classes", card.label, `${state.review.only_named.includes(card.label) ? "A guess from its name alone" : `${percent(card.sure)} sure`}. ${drop}, then press Enter.`],
    alone: ["Others", "In no group", PICK],
    skipped: ["Others", "Skipped", PICK],
    check: ["Others", "Check", `A random draw, which shows how good the rest is. ${PICK} They are not taught. Type ? if you cannot tell.`],
  }[card.kind];
  const suggests = ["known", "probably"].includes(card.kind);
  const size = card.size - card.ids.length + ids.length;
  return { key: card.key, kind: card.kind, section, text, subtitle, ids, size, label: suggests ? card.label : null, all: suggests || card.kind === "new" };
}

export function entries() {
  const { review, audit } = state;
  if (!review) return [];
  if (state.tab === "review") {
    const gone = dealtWith();
    const dropped = { key: "dropped", kind: "dropped", section: "Others", text: "Added on this page", subtitle: PICK, size: review.dropped };
    return [...[...review.cards, review.check].map((card) => ofCard(card, gone)), dropped].filter((entry) => entry.size > 0);
  }
  const subtitle = "Pick images to move them to another class, or to remove them.";
  const alike = (label) => audit.alike.filter((pair) => pair.labels.includes(label)).map((pair) => ` It looks like ${pair.labels.find((one) => one !== label)}.`);
  const doubts = { key: "suspects", kind: "suspects", section: "Worth a look", text: "May be mislabelled", subtitle: `Each was judged by a model that had not seen it. ${subtitle}`, size: audit.suspects.length };
  const classes = review.classes.toSorted((a, b) => b.good - a.good).map((one) => {
    const section = one.good ? "Good parts" : review.classes.some((other) => other.good) ? "Defects" : "Classes";
    const role = one.good ? "Every part is compared with these good ones. " : "";
    return { key: `class-${one.id}`, kind: "class", good: one.good, section, text: one.label, subtitle: role + subtitle + alike(one.label).join(""), size: one.images };
  });
  return [...(doubts.size ? [doubts] : []), ...classes];
}

/** With `all`, they start selected and a click drops one. */
export function show({ key, kind, text, subtitle, label = null, all = false, size, next = null }, tiles) {
  const shown = Math.min(tiles.length, PAGE);
  const selected = all ? tiles.slice(0, shown).map((tile) => tile.id) : [];
  const seen = { class_id: label === null ? null : classId(label), revision: state.review.revision, at: performance.now() };
  state.view = { key, kind, text, subtitle, label, all, size: size ?? tiles.length, next, tiles, shown, selected, done: [], anchor: null, ...seen };
  changed();
}

const tilesOf = (key) => (key === "suspects" ? state.audit.suspects : call(`/review/images?card=${key}&doubtful_first=${state.doubtful}`));

let asked = 0;
/** Shows what `find` gives, unless the reviewer has gone elsewhere meanwhile. */
async function showWhenFound(entry, find) {
  const [mine, before] = [++asked, state.view];
  try {
    const tiles = await find();
    const gone = dealtWith();
    if (mine === asked && (state.view === before || !state.view)) show(entry, tiles.filter((tile) => !gone.has(tile.id)));
  } catch (error) {
    toast(error.message, true);
  }
}

export function open(entry) {
  state.place = Math.max(0, entries().findIndex((other) => other.key === entry.key));
  if (!entry.ids?.length) return showWhenFound(entry, () => tilesOf(entry.key));
  asked++;
  show(entry, entry.ids.map((id) => ({ id })));
}

/** The card at the reviewer's place in the list. Skipped images and the check are opened only by hand. */
export function openNext(last = null) {
  if (last?.next) return show({ ...last, ...last.next.entry, next: null }, last.next.tiles);
  const list = entries().filter((entry) => state.tab === "classes" || entry.ids?.length);
  const work = list.filter((entry) => !["skipped", "check"].includes(entry.kind));
  const same = ["skipped", "check", "class", "suspects"].includes(last?.kind) && list.find((entry) => entry.key === last.key);
  const [entry, place] = [same || work[Math.min(state.place, work.length - 1)], state.place];
  state.view = null;
  if (entry) open(entry);
  state.place = place;
  changed();
}

export function step(by) {
  const list = entries();
  const at = list.findIndex((entry) => entry.key === state.view?.key);
  const entry = list[at < 0 ? Math.min(state.place, list.length - 1) : at + by];
  if (entry) open(entry);
}

export async function more(all) {
  const view = state.view;
  if (view.tiles.length < view.size) {
    const have = new Set([...view.tiles.map((tile) => tile.id), ...dealtWith()]);
    view.tiles.push(...(await tilesOf(view.key)).filter((tile) => !have.has(tile.id)));
    view.size = view.tiles.length;
  }
  const added = view.tiles.slice(view.shown, all ? undefined : view.shown + PAGE);
  view.shown += added.length;
  if (view.all) view.selected.push(...added.map((tile) => tile.id));
  changed();
}

/** Where nothing starts selected, "all" includes the images that are not on show yet. */
export async function toggleAll() {
  const view = state.view;
  if (!view) return;
  if (view.selected.length) view.selected = [];
  else {
    if (!view.all && view.shown < view.size) await more(true);
    view.selected = openTiles(view).map((tile) => tile.id);
  }
  changed();
}

export function toggle(id, range) {
  const view = state.view;
  const ids = openTiles().map((tile) => tile.id);
  const from = range && ids.includes(view.anchor) ? view.anchor : id;
  const on = view.selected.includes(from) === (from !== id);
  const [start, end] = [ids.indexOf(from), ids.indexOf(id)].sort((a, b) => a - b);
  const run = ids.slice(start, end + 1);
  view.selected = [...view.selected.filter((one) => !run.includes(one)), ...(on ? run : [])];
  view.anchor = id;
  changed();
}

export const search = (name) =>
  showWhenFound({ key: "search", kind: "found", text: `${state.review.reads_words ? "Found for" : "Names with"} “${name}”`, subtitle: `${state.review.reads_words ? "Files of that name, and then the images that the words fit best. " : ""}${PICK}` }, () => call(`/review/search?name=${encodeURIComponent(name)}`));

export const like = (id) =>
  showWhenFound({ key: "like", kind: "found", text: "More like this", subtitle: `Unconfirmed images, the most alike first. ${PICK}` }, () => call(`/review/like/${id}`));

export async function split() {
  const view = state.view;
  const [first, second] = (await call("/review/split", { ids: openTiles().map((tile) => tile.id) })).map((ids) => ids.map((id) => ({ id })));
  const part = (n, tiles) => ({ text: `${view.text}, part ${n}`, size: tiles.length });
  if (state.view === view) show({ ...view, ...part(1, first), next: { entry: part(2, second), tiles: second } }, first);
  toast(`Split into ${images(first.length)} and ${images(second.length)}. The second part comes next.`);
}

export async function view(id) {
  const found = await call(`/images/${id}`);
  const best = found.top[0]?.probability > found.p_novel ? found.top[0].label : null;
  state.viewer = { id, ...found, suggested: state.view?.kind === "check" ? null : best, text: "", at: performance.now() };
  changed();
}
