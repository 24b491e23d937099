// The one function that shows the state. It changes nothing but the document.

import { other } from "./actions.js";
import { $, element, images, number, percent, picture } from "./shared.js";
import { chosen, classId, openTiles, state } from "./state.js";
import { entries } from "./views.js";

const drawn = new WeakMap();

/** Makes the children afresh only if `what` differs, so that focus and scrolling stay. */
function fill(parent, what, make) {
  const key = JSON.stringify(what);
  const differs = drawn.get(parent) !== key;
  if (differs) parent.replaceChildren(...make());
  drawn.set(parent, key);
  return differs;
}

/** It is hidden if there is no text. */
function set(id, text, properties = {}) {
  if ($(id).textContent !== (text || "")) $(id).textContent = text || "";
  Object.assign($(id), { hidden: !text, ...properties });
}

function value(id, text, placeholder = "") {
  if ($(id).value !== text) $(id).value = text;
  if (placeholder) $(id).placeholder = placeholder;
}

function dialog(id, open) {
  if (Boolean(open) !== $(id).open) open ? $(id).showModal() : $(id).close();
  return open;
}

function header({ review, uploads, waiting, questions }) {
  const { confirmed, skipped, left } = review.counts;
  const reading = uploads.total ? ["Adding", uploads] : review.embedding?.total ? ["Reading", review.embedding] : null;
  const counts = `${number(confirmed)} confirmed, ${number(left)} left${skipped ? `, ${number(skipped)} skipped` : ""}`;
  const doing = reading ? `${reading[0]} ${number(reading[1].done)} of ${number(reading[1].total)}` : waiting.length ? "Saving" : review.refreshing ? "Updating" : "";
  set("progress-text", doing ? `${counts}. ${doing}…` : counts);
  Object.assign($("progress"), reading ? { max: reading[1].total, value: reading[1].done } : { max: confirmed + skipped + left || 1, value: confirmed + skipped });
  for (const tab of ["review", "classes"]) $(`tab-${tab}`).ariaPressed = String(state.tab === tab);
  Object.assign($("undo"), { disabled: !(review.undo || waiting.length || state.sent.length || questions.some((one) => one.hides)), title: review.undo ?? "" });
  Object.assign($("redo"), { disabled: !review.redo, title: review.redo ?? "" });
  value("by", state.by);
  $("add-names").hidden = !review.reads_words;
  $("search").placeholder = review.reads_words ? "Find by file name or by words" : "Find an image by name";
}

function questions(all) {
  const button = (text, question, choice = "") => element("button", { value: `${question} ${choice}` }, text);
  const line = ({ text, choices }, i) =>
    element("div", {}, element("p", {}, text), ...choices.map((one, k) => button(one.text, i, k)), button(choices.length ? "Give it up" : "OK", i));
  fill($("questions"), all.map((one) => [one.text, one.choices.length]), () => all.map(line));
}

let current;
function list({ review, view, tab }) {
  const all = entries().map(({ key, kind, good, section, text, size, ids }) => ({ key, kind, good, section, text, size, id: ids?.[0] }));
  const focused = $("list").contains(document.activeElement) && document.activeElement.value;
  const row = (entry, i) => {
    const parts = [...(entry.id ? [picture(entry.id)] : []), element("span", {}, entry.text), element("small", {}, number(entry.size))];
    const heading = entry.section === all[i - 1]?.section ? [] : [element("h3", {}, entry.section)];
    return element("li", {}, ...heading, element("button", { className: entry.good ? "good" : entry.kind, value: entry.key }, ...parts));
  };
  fill($("list"), all, () => all.map(row));
  for (const button of $("list").querySelectorAll("button")) {
    button.ariaCurrent = String(button.value === view?.key);
    if (button.value === focused) button.focus({ preventScroll: true });
    if (button.value === view?.key && current !== view.key) button.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  current = view?.key;
  const found = review.accuracy;
  const estimate = found && `About ${percent(found.right / found.checked)} of the unconfirmed suggestions are right (${percent(found.low)} to ${percent(found.high)}, from ${found.checked} checked). Stop when that is enough.`;
  set("accuracy", tab === "review" && review.counts.left > 0 && (estimate || "To see whether you can stop, open Check."));
  $("shift").hidden = !review.shift;
  $("shift").children[1].textContent = review.shift ?? "";
  $("order").hidden = tab !== "review";
  $("unreadable").hidden = !review.unreadable.length;
  $("unreadable").children[0].textContent = `${number(review.unreadable.length)} unreadable`;
  fill($("unreadable").children[1], review.unreadable, () => review.unreadable.map((line) => element("li", {}, line)));
  fill($("labels"), review.labels, () => review.labels.map((label) => element("option", { value: label })));
}

/** Of an inspection: the latest day, and all days if there are several. */
function summary({ review: { summaries, warnings }, tab }) {
  $("summary").hidden = tab !== "review" || !summaries.length;
  const [heading, table, notes] = $("summary").children;
  fill(notes, warnings, () => warnings.map((text) => element("li", {}, text)));
  const rate = (share) => `${(100 * share).toFixed(1)}%`;
  const row = (line, k) =>
    element("tr", { className: line.is_type ? "type" : "" }, element("th", {}, line.name), ...summaries.map((one) => element("td", {}, `${number(one.lines[k].parts)} (${rate(one.lines[k].share)})`)));
  const titles = () => element("tr", {}, element("th", {}), ...summaries.map((one) => element("th", {}, one.title)));
  if (!fill(table, summaries, () => (summaries.length ? [titles(), ...summaries[0].lines.map(row)] : [])) || !summaries.length) return;
  const [passed, rejected] = summaries[0].lines;
  heading.textContent = `${summaries[0].title === "all" ? "Summary" : summaries[0].title}: ${number(passed.parts)} passed, ${number(rejected.parts)} rejected`;
}

function tile({ id, name, label, suggested, looks_like }) {
  const pick = element("button", { className: "pick", value: id, role: "checkbox" }, picture(id, name ?? "image"));
  const zoom = element("button", { className: "zoom", value: id, title: "View large", tabIndex: -1 }, "⤢");
  const said = looks_like ? `${label}, but looks like ${looks_like}` : label ? `✓ ${label}` : suggested ? `${suggested}?` : "";
  return element("div", { className: "tile" }, pick, zoom, element("div", {}, state.view.kind === "class" ? "" : said), element("small", {}, name ?? ""));
}

function nothing({ review, tab, waiting }) {
  if (tab === "classes") return review.classes.length ? ["Loading…"] : ["No classes yet", "Name a group in Review."];
  if (review.embedding || review.refreshing || waiting.length || review.counts.left) return ["Sorting the images…", "The next card comes in a moment."];
  const any = review.counts.confirmed + review.counts.skipped;
  return any ? ["All done", "Every image is confirmed or skipped."] : ["Nothing to review", "Drop images here, or start `pcoc serve` with --inbox."];
}

let showing;
function work({ view, text }) {
  const [title, subtitle] = view ? [`${view.text} · ${images(view.size)}`, view.size ? view.subtitle : "There are none."] : nothing(state);
  set("title", title);
  set("subtitle", subtitle);
  $("split").hidden = !(view?.all && openTiles().length > 3 && !view.next);
  $("rename").hidden = view?.kind !== "class";
  const names = state.review.cards.find((card) => card.key === view?.key)?.names ?? [];
  fill($("suggested"), names, () => (names.length ? ["It may be:", ...names.map((name) => element("button", { value: name }, name))] : []));
  const tiles = view?.tiles.slice(0, view.shown) ?? [];
  const [selected, done] = [new Set(view?.selected), new Set(view?.done)];
  fill($("grid"), tiles, () => tiles.map(tile));
  if (showing !== (showing = view)) $("pictures").scrollTop = 0;
  $("grid").className = view?.all ? "dropping" : "";
  for (const pick of $("grid").querySelectorAll(".pick")) Object.assign(pick, { ariaChecked: String(selected.has(pick.value)), disabled: done.has(pick.value) });
  set("more", view && view.shown < view.size && `Show more (${number(view.size - view.shown)} not shown)`);
  const [count, typed] = [chosen().length, text.trim()];
  const verb = view?.kind === "check" ? "Check" : state.tab === "classes" ? "Move" : typed || view?.label === null ? "Name" : "Confirm";
  const label = typed || view?.label;
  set("submit", `${verb} ${number(count)}${label ? ` ${verb === "Move" ? "to" : "as"} ${label}` : ""}${typed && !classId(typed) ? " (a new class)" : ""}`);
  set("all", view && (count ? "Select none" : "Select all"));
  set("other", other() && `${other()[1]} ${number(count)}`, { disabled: !count });
  value("name", text, view?.label ? `${view.label}, or type another name` : "Type the name of the class");
}

function viewer(one) {
  const line = (text, share) => element("li", {}, element("span", {}, text), element("b", {}, percent(share)));
  if (fill($("viewer-top"), [one.id, one.at], () => [...(one.p_defect === null ? [] : [line("Defective", one.p_defect)]), ...one.top.map((entry) => line(entry.label, entry.probability)), line("A new class", one.p_novel)]))
    $("large").src = `/images/${one.id}.jpg?large=true`;
  set("viewer-name", one.name);
  set("viewer-note", one.taught_as && `Taught as ${one.taught_as}${one.confirmed_by ? ` by ${one.confirmed_by}` : ""}. A model that has not seen it says:`);
  set("viewer-time", [one.burst.length && `A burst of ${one.burst.length}`, one.time?.replace("T", " ")].filter(Boolean).join(" · "));
  const frame = ({ id, name }) => element("button", { className: "frame", value: id, title: name, ariaCurrent: String(id === one.id) }, picture(id, name));
  fill($("viewer-burst"), [one.id, one.burst], () => one.burst.map(frame));
  const similar = () => one.similar.map((near) => element("div", { title: near.name }, picture(near.id, near.name), near.label));
  fill($("viewer-similar"), one.similar, () => (one.similar.length ? similar() : [element("small", {}, "None yet")]));
  value("viewer-label", one.text, one.suggested ?? "Type the name of the class");
  set("viewer-submit", one.text.trim() || !one.suggested ? "Name this image" : "Accept");
  set("viewer-keep", one.taught_as && one.taught_as !== one.suggested && "Keep its label");
}

function renamer({ old, text }) {
  set("renamer-title", `Rename or merge ${old}`);
  value("renamer-name", text);
  set("renamer-submit", text.trim() !== old && classId(text.trim()) ? "Merge" : "Rename");
}

export function draw() {
  set("problem", state.problem ?? state.review?.problem);
  set("toast", state.toast?.text, { className: state.toast?.bad ? "bad" : "" });
  $("dropping").hidden = !state.dragging;
  questions(state.questions);
  if (!state.review) return;
  for (const part of [header, list, summary, work]) part(state);
  if (dialog("viewer", state.viewer)) viewer(state.viewer);
  if (dialog("renamer", state.renaming)) renamer(state.renaming);
  if (dialog("lister", state.listing)) value("lister-lines", state.listing.text);
  const place = `#${state.tab}/${state.view?.key ?? ""}`;
  if (state.view && location.hash !== place) history.replaceState(null, "", place);
}
