// Shows the images, the bar below them, and the large viewer.

import { other } from "./actions.js";
import { chosen, idsOf, openTiles, sentence } from "./selection.js";
import { $, element, fill, images, number, percent, picture, set, value } from "./shared.js";
import { checking, classId, state } from "./state.js";
import { beside } from "./views.js";

const SIDES = { small: 76, medium: 140, large: 260 }; // Pixels.
const LARGEST = 420;
const GAP = 9;
const CAPTION = 52;
const THUMBNAIL = 128;

/** The largest side at which all the tiles are in the window, unless that makes them too small. */
function fitted(view, captioned) {
  const width = $("grid").clientWidth - 2 * parseFloat(getComputedStyle($("grid")).paddingLeft);
  const height = $("pictures").clientHeight - 24 - (view.shown < view.size ? 52 : 0);
  const least = view.kind === "suspects" ? SIDES.medium : width < 600 ? SIDES.small : 104; // Their captions are long.
  for (let columns = 1; ; columns++) {
    const side = Math.floor((width + GAP) / columns - GAP) - 2;
    if (side <= least) return least;
    const rows = Math.ceil(view.shown / columns);
    if (side <= LARGEST && rows * (side + 2 + GAP + (captioned ? CAPTION : 0)) <= height) return side;
  }
}

function caption({ label, suggested, looks_like, answer, by }) {
  if (answer) return by ? `${answer} (${by})` : answer;
  if (looks_like) return `${label}, but looks like ${looks_like}`;
  if (label) return state.view.kind === "class" ? "" : `✓ ${label}`;
  return suggested ? `${suggested}?` : "";
}

function tile(one, size) {
  const tool = (className, title, sign) => element("button", { className, value: one.id, title, ariaLabel: title, tabIndex: -1 }, sign);
  const pick = element("button", { className: "pick", value: one.id, role: "checkbox" }, picture(one.id, one.name ?? "image", size));
  const tools = [...(checking() ? [] : [tool("like", "More like this", "≈")]), tool("zoom", "View large", "⤢")];
  return element("div", { className: "tile" }, pick, element("span", { className: "tile-tools" }, ...tools), element("div", {}, caption(one)), element("small", {}, one.name ?? ""));
}

function nothing({ review, tab, waiting }) {
  if (tab === "classes") return review.classes.length ? { title: "Loading…" } : { title: "No classes yet", about: "Name a group in Review." };
  const { confirmed, accepted, skipped, left } = review.counts;
  if (review.embedding || review.refreshing || waiting.length || left) return { title: "Sorting the images…", about: "The next card comes in a moment.", typing: true };
  if (!(confirmed + accepted + skipped)) return { title: "Nothing to review", about: "Drop images here, or start `pcoc serve` with --inbox." };
  return { title: "All done", about: "Every image is confirmed, accepted or skipped.", done: Boolean(review.inbox) };
}

function heading({ view, review }, empty) {
  const others = review.elsewhere[view?.key];
  set("title", view ? `${view.text} · ${images(view.size)}` : empty.title);
  set("about", view ? view.about : empty.about);
  set("elsewhere", others && `Also open with ${others.join(" and ")}`);
  set("sentence", view && (view.size ? sentence(view) : "There are none."));
  $("to-results").hidden = !empty?.done;
  $("split").hidden = !(view?.starts === "drop" && view.size - view.done.length > 3);
  $("rename").hidden = view?.kind !== "class";
  $("tile-size").hidden = !view;
  $("tile-size").value = state.tiles;
  const names = review.cards.find((card) => card.key === view?.key)?.names ?? [];
  fill($("suggested"), names, () => (names.length ? ["It may be:", ...names.map((name) => element("button", { value: name }, name))] : []));
}

let showing;
let laidOut;
function grid(view) {
  const tiles = view?.tiles.slice(0, view.shown) ?? [];
  const layout = JSON.stringify([view?.at, view?.shown, state.tiles, innerWidth]);
  if (view && layout !== laidOut) $("grid").style.setProperty("--tile", `${SIDES[state.tiles] ?? fitted(view, tiles.some((one) => one.name))}px`);
  laidOut = layout;
  const size = parseFloat($("grid").style.getPropertyValue("--tile")) > THUMBNAIL ? "medium" : "small";
  fill($("grid"), [tiles, size, view?.kind], () => tiles.map((one) => tile(one, size)));
  if (showing !== view) $("pictures").scrollTop = 0;
  showing = view;
  const selected = new Set(idsOf(chosen()));
  const done = new Set(view?.done);
  $("grid").classList.toggle("drop", view?.mode === "drop");
  for (const pick of $("grid").querySelectorAll(".pick")) Object.assign(pick, { ariaChecked: String(selected.has(pick.value)), disabled: done.has(pick.value) });
  set("more", view && view.shown < view.size && `Show more (${number(view.size - view.shown)} not shown)`);
}

function submitText({ view, tab }, typed, count) {
  const label = typed || view.label;
  const verb = checking() ? "Check" : tab === "classes" ? "Move" : typed || !label ? "Name" : "Confirm";
  const known = classId(typed) || /^(\?|new)$/i.test(typed);
  const note = !typed || known ? "" : checking() ? " (no class)" : " (a new class)";
  return `${verb} ${number(count)}${label ? ` ${verb === "Move" ? "to" : "as"} ${label}` : ""}${note}`;
}

/** While the next card is on its way, the name stays, so that no letter is lost. */
function bar({ view, text }, empty) {
  const count = chosen().length;
  const appears = $("bar").hidden;
  $("bar").hidden = !(view || empty.typing);
  if (appears && !$("bar").hidden && document.activeElement === document.body && matchMedia("(hover: hover)").matches) $("name").focus();
  set("submit", view && submitText(state, text.trim(), count));
  set("all", view && (count ? "Select none" : "Select all"));
  set("other", other() && `${other()[1]} ${number(count)}`, { disabled: !count });
  for (const id of ["untaught", "untold"]) Object.assign($(id), { hidden: !checking(), disabled: !count });
  value("name", text, view?.label ? `${view.label}, or type another name` : "Type the name of the class");
  if (state.restored && document.activeElement === $("name")) $("name").select();
}

export function work() {
  const empty = state.view ? null : nothing(state);
  heading(state, empty);
  bar(state, empty);
  grid(state.view);
}

function taughtNote({ taught_as, confirmations }) {
  const said = confirmations.filter((one) => one.by).map((one) => `${one.by}: ${one.label}`);
  return taught_as && `Taught as ${taught_as}${said.length ? ` (${said.join("; ")})` : ""}. A model that has not seen it says:`;
}

/** In a check, it does not show what the model thinks. */
export function viewer(one) {
  const line = (text, share) => element("li", {}, element("span", {}, text), element("b", {}, percent(share)));
  const defect = one.p_defect === null ? [] : [line("Defective", one.p_defect)];
  const lines = () => [...defect, ...one.top.map((entry) => line(entry.label, entry.probability)), line("A new class", one.p_novel)];
  if (fill($("viewer-top"), [one.id, one.at], lines)) $("large").src = `/images/${one.id}.jpg?size=large`;
  $("viewer-model").hidden = $("viewer-top").hidden = $("viewer-like").hidden = checking();
  set("viewer-name", one.name);
  set("viewer-note", taughtNote(one));
  set("viewer-time", [one.burst.length && `A burst of ${one.burst.length}`, one.time?.replace("T", " ")].filter(Boolean).join(" · "));
  const frame = ({ id, name }) => element("button", { className: "frame", value: id, title: name, ariaCurrent: String(id === one.id) }, picture(id, name));
  fill($("viewer-burst"), [one.id, one.burst], () => one.burst.map(frame));
  const similar = () => one.similar.map((near) => element("div", { title: near.name }, picture(near.id, near.name), near.label));
  fill($("viewer-similar"), one.similar, () => (one.similar.length ? similar() : [element("small", {}, "None yet")]));
  value("viewer-label", one.text, one.suggested ?? "Its class");
  set("viewer-submit", checking() ? "Check this image" : one.text.trim() || !one.suggested ? "Name this image" : "Confirm");
  set("viewer-keep", one.taught_as && one.taught_as !== one.suggested && "Keep its label");

  const ids = idsOf(openTiles());
  $("viewer-turn").hidden = !ids.includes(one.id) && !one.dealtWith;
  $("viewer-previous").disabled = !beside(one.id, -1);
  $("viewer-next").disabled = !beside(one.id, 1);
  set("viewer-place", ids.includes(one.id) && `${number(ids.indexOf(one.id) + 1)} of ${number(ids.length)}`);
  $("viewer-selected").checked = chosen().some((tile) => tile.id === one.id);
}
