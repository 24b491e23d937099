// Ties the page together: polling, the header, the action bar, dropped files and the keyboard.

import { classes } from "./classes.js";
import { grid } from "./grid.js";
import { review } from "./review.js";
import { $, call, element, images, showEmpty, toast } from "./shared.js";
import { view } from "./viewer.js";

const FILES_A_REQUEST = 20;
let tab = review;
let busy = false;
let asked = 0;
let timer;

function header(state) {
  const { confirmed, skipped, left } = state.counts;
  const { embedding } = state;
  const counts = `${left.toLocaleString("en")} left, ${confirmed.toLocaleString("en")} confirmed${skipped ? `, ${skipped} skipped` : ""}`;
  const text = embedding ? `Reading images: ${embedding.done.toLocaleString("en")} of ${embedding.total.toLocaleString("en")}` : counts;
  $("progress-text").textContent = text + (state.refreshing && !embedding ? " · updating suggestions…" : "");
  $("progress").max = (embedding ? embedding.total : confirmed + skipped + left) || 1;
  $("progress").value = embedding ? embedding.done : confirmed + skipped;
  Object.assign($("undo"), { disabled: !state.undo, title: state.undo ? `Undo ${state.undo}` : "" });
  if (JSON.stringify([...$("labels").options].map((option) => option.value)) !== JSON.stringify(state.labels)) {
    $("labels").replaceChildren(...state.labels.map((value) => element("option", { value })));
  }
  $("unreadable").hidden = !state.unreadable.length;
  $("unreadable").children[0].textContent = `Cannot be read: ${state.unreadable.length}`;
  $("unreadable").children[1].replaceChildren(...state.unreadable.map((line) => element("li", {}, line)));
}

function problem(text) {
  Object.assign($("problem"), { textContent: text ?? "", hidden: !text });
}

async function poll() {
  const mine = ++asked;
  let soon = true;
  try {
    const state = await call(`/review?doubtful_first=${$("doubtful").checked}`);
    if (mine !== asked) return; // It may be from before an action.
    soon = state.refreshing || state.embedding;
    header(state);
    problem(state.problem && `Suggestions cannot be updated: ${state.problem}`);
    tab.update(state);
  } catch (error) {
    problem(error.message);
    if ($("work").hidden) showEmpty("Not connected", "This page tries again by itself.");
  }
  clearTimeout(timer);
  timer = setTimeout(poll, soon ? 700 : 3000);
}

/** Runs one action at a time, so that a second Enter cannot confirm a card that nobody has seen. */
async function guarded(action) {
  if (busy) return;
  busy = true;
  asked++;
  try {
    await action();
  } catch (error) {
    toast(error.message, true);
  }
  await poll();
  busy = false;
}

function bar() {
  const count = grid.selected().length;
  const [first, second] = tab.buttons(count, $("name").value.trim());
  Object.assign($("submit"), { textContent: first, disabled: !count });
  Object.assign($("other"), { textContent: second, disabled: !count, hidden: !second });
  $("all").textContent = count ? "Select none" : "Select all";
}

function submit() {
  const [ids, label] = [grid.selected(), $("name").value.trim()];
  if (!ids.length) return;
  if (!label) return $("name").focus();
  $("name").blur();
  guarded(() => tab.name(ids, label));
}

const other = () => !$("other").disabled && !$("other").hidden && guarded(() => tab.other(grid.selected()));
const undo = () => !$("undo").disabled && guarded(async () => {
  const { undone, ids } = await call("/review/undo", {});
  toast(`Undid ${undone}.`);
  await tab.undone(ids);
});

function show(chosen) {
  guarded(() => {
    tab = chosen;
    $("tab-review").ariaPressed = String(tab === review);
    $("tab-classes").ariaPressed = String(tab === classes);
    $("order").hidden = tab !== review;
    $("rename").hidden = true;
    return tab.enter(guarded);
  });
}

async function upload(files) {
  const refused = [];
  for (let start = 0; start < files.length; start += FILES_A_REQUEST) {
    toast(`Adding images: ${start} of ${files.length}`);
    const form = new FormData();
    for (const file of files.slice(start, start + FILES_A_REQUEST)) form.append("images", file);
    refused.push(...(await call("/review/files", form)));
  }
  const others = refused.length ? ` ${refused.length} cannot be read, such as ${refused[0].path}: ${refused[0].error}.` : "";
  toast(`Added ${images(files.length - refused.length)}.${others}`, refused.length > 0);
}

/** The files of dropped entries, and of the folders among them. */
async function filesOf(entries) {
  const found = [];
  for (const entry of entries.filter((one) => !one.name.startsWith("."))) {
    if (entry.isFile) found.push(await new Promise((done, fail) => entry.file(done, fail)));
    for (const reader = entry.createReader?.(); reader; ) {
      const more = await new Promise((done, fail) => reader.readEntries(done, fail));
      if (!more.length) break;
      found.push(...(await filesOf(more)));
    }
  }
  return found;
}

grid.onChange = $("name").oninput = bar;
grid.onView = (id) => view(id, (ids, label) => guarded(() => tab.name(ids, label))).catch((error) => toast(error.message, true));
$("bar").onsubmit = (event) => (event.preventDefault(), submit());
$("all").onclick = () => grid.toggleAll();
$("other").onclick = other;
$("undo").onclick = undo;
$("tab-review").onclick = $("doubtful").onchange = () => show(review);
$("tab-classes").onclick = () => show(classes);
$("help").onclick = () => $("keys").showModal();
$("add").onclick = () => $("files").click();
$("files").onchange = () => guarded(() => upload([...$("files").files]).finally(() => ($("files").value = "")));

document.ondragover = (event) => {
  event.preventDefault();
  $("dropping").hidden = !event.dataTransfer.types.includes("Files");
};
document.ondragleave = (event) => ($("dropping").hidden ||= !event.relatedTarget);
document.ondrop = (event) => {
  event.preventDefault();
  $("dropping").hidden = true;
  const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  const files = [...event.dataTransfer.files];
  if (files.length) guarded(async () => upload(entries.length ? await filesOf(entries) : files));
};

document.onkeydown = (event) => {
  if (event.target === $("name") && event.key === "Escape") return $("name").blur();
  if (event.target.matches("input:not([type=checkbox])") || document.querySelector("dialog[open]") || event.altKey) return;
  const onControl = event.target.matches("header *, #bar *, #rename, summary, input");
  const working = $("work").hidden ? {} : {
    a: () => grid.toggleAll(),
    n: () => ($("name").focus(), $("name").select()),
    s: () => tab === review && other(),
    v: () => grid.focused() && grid.onView(grid.focused()),
    ...(onControl ? {} : { enter: () => !event.repeat && submit() }),
    ...(grid.focused() ? { " ": () => grid.toggleFocused(event.shiftKey) } : {}),
  };
  const keys = event.ctrlKey || event.metaKey ? { z: undo } : { ...working, u: undo, j: () => tab.step(1), k: () => tab.step(-1), "?": $("help").onclick };
  const action = event.key.startsWith("Arrow") ? () => grid.move(event.key) : keys[event.key.toLowerCase()];
  if (action) event.preventDefault(), action();
};
document.onkeyup = (event) => event.key === " " && grid.focused() && event.preventDefault();

poll();
