// Connects the controls to what they do.

import { accept, addNames, doOther, name, nameOne, redo, rename, undo, withdraw } from "./actions.js";
import { draw } from "./draw.js";
import { entries } from "./entries.js";
import { listenToKeys } from "./keys.js";
import { toggle } from "./selection.js";
import { $ } from "./shared.js";
import { changed, listeners, state, toast, update } from "./state.js";
import { answer, download, keepRefreshing, refresh, upload } from "./sync.js";
import { address, checkMore, leave, like, more, open, search, showOverruled, split, toggleAll, turn, view } from "./views.js";

const CHECKS_A_SAMPLE = 20;

async function addFiles(files) {
  const read = await upload([...files]);
  if (state.text || state.viewer || !read.length) return;
  if (read.length === 1) return view(read[0].id);
  const entry = entries().find((one) => one.key === "dropped");
  if (entry && read.some((one) => !one.duplicate)) open(entry);
}

/** The files of dropped entries, and of the folders among them. */
async function filesOf(dropped) {
  const found = [];
  for (const entry of dropped.filter((one) => !one.name.startsWith("."))) {
    if (entry.isFile) found.push(await new Promise((done, fail) => entry.file(done, fail)));
    for (const reader = entry.createReader?.(); reader; ) {
      const some = await new Promise((done, fail) => reader.readEntries(done, fail));
      if (!some.length) break;
      found.push(...(await filesOf(some)));
    }
  }
  return found;
}

async function addDropped({ items, files }) {
  const dropped = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  await addFiles(dropped.some((entry) => entry.isDirectory) ? await filesOf(dropped) : files);
}

function afresh(values) {
  update({ view: null, panel: null, place: 0, ...values });
  refresh();
}

/** As `act`, but Back returns from it. */
const going = (act) => (...given) => {
  leave();
  act(...given);
};
const toTab = (tab) => going(() => afresh({ tab }));

function fromTheAddress() {
  const { tab, key } = address();
  return { tab, resuming: { key, selection: history.state }, text: "", viewer: null };
}

function acknowledge() {
  sessionStorage.told = state.review.overruled.number;
  update({ told: state.review.overruled.number });
}

const clicks = {
  ...Object.fromEntries(["review", "accept", "results", "classes"].map((tab) => [`tab-${tab}`, toTab(tab)])),
  "to-results": toTab("results"),
  fold: () => update({ unfolded: !state.unfolded }),
  undo,
  redo,
  split,
  add: () => $("files").click(),
  "add-names": () => update({ listing: { text: "" } }),
  "lister-cancel": () => update({ listing: null }),
  export: () => download("/review/export.csv", "review.csv"),
  "counts-download": () => download("/review/counts.csv", "counts.csv"),
  "counts-check": going(() => checkMore(CHECKS_A_SAMPLE, true)),
  "accept-check": going(() => checkMore(state.panel.found.next_checks, false)),
  accept,
  untaught: () => name("new (not taught)"),
  untold: () => name("cannot tell"),
  "overruled-show": going(() => (showOverruled(state.review.overruled), acknowledge())),
  "overruled-ok": acknowledge,
  help: () => $("keys").showModal(),
  all: toggleAll,
  more: () => more(),
  other: () => doOther(),
  rename: () => update({ renaming: { of: state.view.key.replace("class-", ""), old: state.view.text, text: "" } }),
  "renamer-cancel": () => update({ renaming: null }),
  "viewer-close": () => update({ viewer: null }),
  "viewer-keep": () => nameOne(true),
  "viewer-like": going(() => (like(state.viewer.id), update({ viewer: null }))),
  "viewer-previous": () => (turn(-1), $("viewer-label").focus()),
  "viewer-next": () => (turn(1), $("viewer-label").focus()),
};

/** Afterwards the name has the focus, so that Enter confirms, and does not press the same button again. */
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.matches(".pick")) return toggle(button.value, event.shiftKey);
  if (!button.closest("dialog")) matchMedia("(hover: none) and (pointer: coarse)").matches ? button.blur() : $("name").focus();
  if (button.matches(".zoom, .frame")) view(button.value);
  else if (button.matches(".like")) going(like)(button.value);
  else if (button.matches("#suggested *")) update({ text: button.value });
  else if (button.matches("#list *")) going(open)(entries().find((entry) => entry.key === button.value));
  else if (button.matches("#questions *")) {
    const [question, choice] = button.value.split(" ");
    const asked = state.questions[question];
    choice ? answer(asked, asked.choices[choice]) : withdraw(asked);
  } else clicks[button.id]?.();
});

function find() {
  const text = $("search").value.trim();
  if (!text) return;
  if (state.review.reads_words) toast("Searching…"); // The first search by words loads the text tower.
  going(search)(text);
  $("name").focus();
}

for (const [id, act] of Object.entries({ bar: name, "viewer-form": nameOne, "renamer-form": rename, "lister-form": addNames, "search-form": find }))
  $(id).onsubmit = (event) => (event.preventDefault(), void act());

$("name").oninput = () => update({ text: $("name").value.trimStart(), restored: false });
$("name").onpointerdown = () => (state.restored = false);
$("by").oninput = () => update({ by: (sessionStorage.by = $("by").value) });
$("tile-size").onchange = () => ($("name").focus(), update({ tiles: (localStorage.tiles = $("tile-size").value) }));
$("target").oninput = () => $("target").validity.valid && afresh({ target: $("target").value / 100 });
$("viewer-selected").onchange = () => (toggle(state.viewer.id, false), $("viewer-label").focus());
$("by").addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), $("name").focus()));
$("viewer-label").oninput = () => update({ viewer: { ...state.viewer, text: $("viewer-label").value } });
$("renamer-name").oninput = () => update({ renaming: { ...state.renaming, text: $("renamer-name").value } });
$("lister-lines").oninput = () => update({ listing: { text: $("lister-lines").value } });
$("lister").oncancel = () => update({ listing: null });
$("viewer").oncancel = () => update({ viewer: null });
$("renamer").oncancel = () => update({ renaming: null });
$("doubtful").onchange = () => ($("name").focus(), afresh({ doubtful: $("doubtful").checked }));
$("files").onchange = () => (addFiles($("files").files), ($("files").value = ""));

const hasFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => hasFiles(event) && (event.preventDefault(), state.dragging || update({ dragging: true })));
addEventListener("dragleave", (event) => event.relatedTarget || update({ dragging: false }));
addEventListener("drop", (event) => hasFiles(event) && (event.preventDefault(), update({ dragging: false }), addDropped(event.dataTransfer)));
addEventListener("beforeunload", (event) => (state.waiting.length || state.uploads.total || state.questions.some((one) => one.hides)) && event.preventDefault());
addEventListener("unhandledrejection", (event) => (event.preventDefault(), toast(event.reason.message, true)));

addEventListener("popstate", () => afresh(fromTheAddress()));
addEventListener("resize", changed);

Object.assign(state, fromTheAddress());
$("summary").open = matchMedia("(min-width: 50rem)").matches; // A phone needs the room for images.
listeners.push(draw);
listenToKeys();
keepRefreshing();
