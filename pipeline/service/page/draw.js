// The one function that shows the state. It changes nothing but the document.

import { panels } from "./draw-panels.js";
import { viewer, work } from "./draw-work.js";
import { entries } from "./entries.js";
import { $, element, fill, number, percent, picture, set, value } from "./shared.js";
import { classId, onPanel, state } from "./state.js";

function dialog(id, open) {
  if (Boolean(open) !== $(id).open) open ? $(id).showModal() : $(id).close();
  return open;
}

function header({ review, uploads, waiting, questions }) {
  const { left, ...dealt } = review.counts;
  const reading = uploads.total ? ["Adding", uploads] : review.embedding?.total ? ["Reading", review.embedding] : null;
  const others = ["accepted", "checked", "skipped"].filter((status) => dealt[status]).map((status) => `${number(dealt[status])} ${status}`);
  const counts = [`${number(dealt.confirmed)} confirmed`, `${number(left)} left`, ...others].join(", ");
  const done = Object.values(dealt).reduce((sum, count) => sum + count);
  const doing = reading ? `${reading[0]} ${number(reading[1].done)} of ${number(reading[1].total)}` : waiting.length ? "Saving" : review.refreshing ? "Updating" : "";
  set("progress-text", doing ? `${counts}. ${doing}…` : counts);
  Object.assign($("progress"), reading ? { max: reading[1].total, value: reading[1].done } : { max: done + left || 1, value: done });
  for (const tab of ["review", "accept", "results", "classes"]) $(`tab-${tab}`).ariaPressed = String(state.tab === tab);
  $("fold").ariaExpanded = String(state.unfolded);
  document.body.classList.toggle("unfolded", state.unfolded);
  Object.assign($("undo"), { disabled: !(review.undo || waiting.length || state.sent.length || questions.some((one) => one.hides)), title: review.undo ?? "" });
  Object.assign($("redo"), { disabled: !review.redo, title: review.redo ?? "" });
  value("by", state.by);
  $("add-names").hidden = !review.reads_words;
  $("search").placeholder = review.reads_words ? "Find by file, folder or words" : "Find by file or folder";
}

function questions(all) {
  const button = (text, question, choice = "") => element("button", { value: `${question} ${choice}` }, text);
  const line = ({ text, choices }, i) =>
    element("div", {}, element("p", {}, text), ...choices.map((one, k) => button(one.text, i, k)), button(choices.length ? "Give it up" : "OK", i));
  fill($("questions"), all.map((one) => [one.text, one.choices.length]), () => all.map(line));
}

function overruled(notice) {
  $("overruled").hidden = !(notice?.number > state.told);
  set("overruled-text", notice?.text);
}

let current;
function list({ review, view, tab }) {
  const all = entries().map(({ key, kind, good, section, text, size, ids }) => ({ key, kind, good, section, text, size, id: ids?.[0], others: review.elsewhere[key] }));
  const focused = $("list").contains(document.activeElement) && document.activeElement.value;
  const row = (entry, i) => {
    const others = entry.others ? [element("em", {}, `open with ${entry.others.join(" and ")}`)] : [];
    const parts = [...(entry.id ? [picture(entry.id)] : []), element("span", {}, entry.text, ...others), element("small", {}, number(entry.size))];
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
  const estimate = found && `About ${percent(found.right / found.checked)} of the unconfirmed suggestions are right (${percent(found.low)} to ${percent(found.high)}, from ${found.checked} checked).`;
  set("accuracy", tab === "review" && review.counts.left > 0 && estimate);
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
  $("layout").hidden = onPanel();
  for (const part of [header, list, summary, panels]) part(state);
  overruled(state.review.overruled);
  if (!onPanel()) work();
  if (dialog("viewer", state.viewer)) viewer(state.viewer);
  if (dialog("renamer", state.renaming)) renamer(state.renaming);
  if (dialog("lister", state.listing)) value("lister-lines", state.listing.text);
  const place = `#${state.tab}/${state.view?.key ?? ""}`;
  if (!state.resuming && location.hash !== place) history.replaceState(null, "", place);
}
