// Connects the controls to what they do.

import { addNames, doOther, name, nameOne, redo, rename, undo } from "./actions.js";
import { draw } from "./draw.js";
import { listenToKeys } from "./keys.js";
import { $ } from "./shared.js";
import { changed, listeners, state, toast } from "./state.js";
import { answer, download, keepRefreshing, refresh, upload } from "./sync.js";
import { entries, like, more, open, search, split, toggle, toggleAll, view } from "./views.js";

const update = (values) => (Object.assign(state, values), changed());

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

const afresh = (values) => (update({ view: null, place: 0, ...values }), refresh());

const clicks = {
  "tab-review": () => afresh({ tab: "review", text: "" }),
  "tab-classes": () => afresh({ tab: "classes", text: "" }),
  undo,
  redo,
  split,
  add: () => $("files").click(),
  "add-names": () => update({ listing: { text: "" } }),
  "lister-cancel": () => update({ listing: null }),
  export: download,
  help: () => $("keys").showModal(),
  all: toggleAll,
  more: () => more(false),
  other: () => doOther(),
  rename: () => update({ renaming: { of: state.view.key.replace("class-", ""), old: state.view.text, text: "" } }),
  "renamer-cancel": () => update({ renaming: null }),
  "viewer-close": () => update({ viewer: null }),
  "viewer-keep": () => nameOne(true),
  "viewer-like": () => (like(state.viewer.id), update({ viewer: null })),
};

/** Afterwards the name has the focus, so that Enter confirms, and does not press the same button again. */
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.matches(".pick")) return toggle(button.value, event.shiftKey);
  if (!button.closest("dialog")) matchMedia("(hover: none) and (pointer: coarse)").matches ? button.blur() : $("name").focus();
  if (button.matches(".zoom, .frame")) view(button.value);
  else if (button.matches("#suggested *")) update({ text: button.value });
  else if (button.matches("#list *")) open(entries().find((entry) => entry.key === button.value));
  else if (button.matches("#questions *")) {
    const [question, choice] = button.value.split(" ");
    answer(state.questions[question], state.questions[question].choices[choice]);
  } else clicks[button.id]?.();
});

function find() {
  const text = $("search").value.trim();
  if (!text) return;
  if (state.review.reads_words) toast("Searching…"); // The first search by words loads the text tower.
  search(text);
  $("name").focus();
}

for (const [id, act] of Object.entries({ bar: name, "viewer-form": nameOne, "renamer-form": rename, "lister-form": addNames, "search-form": find }))
  $(id).onsubmit = (event) => (event.preventDefault(), void act());

$("name").oninput = () => update({ text: $("name").value.trimStart() });
$("by").oninput = () => update({ by: (localStorage.by = $("by").value) });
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

state.tab = location.hash.startsWith("#classes") ? "classes" : "review";
$("summary").open = matchMedia("(min-width: 50rem)").matches; // A phone needs the room for images.
listeners.push(draw);
listenToKeys();
keepRefreshing();
