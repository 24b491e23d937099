// The keyboard. A key that writes something always goes to the name, so every shortcut has a modifier.

import { doOther, name, redo, undo } from "./actions.js";
import { chosen, openTiles, toggle } from "./selection.js";
import { $ } from "./shared.js";
import { onPanel, state } from "./state.js";
import { leave, like, step, toggleAll, turn, view } from "./views.js";

const focusedPick = () => (document.activeElement.matches(".pick") ? document.activeElement : null);
const onImage = (act) => () => {
  const id = focusedPick()?.value ?? (chosen()[0] ?? openTiles()[0])?.id;
  return id && act(id);
};
const WITH_ALT = {
  a: toggleAll,
  v: onImage(view),
  m: onImage((id) => (leave(), like(id))),
  s: () => doOther("skip"),
  j: () => step(1),
  k: () => step(-1),
  u: undo,
  r: redo,
  n: () => $("name").focus(),
};

function move(key) {
  const all = [...$("grid").querySelectorAll(".pick")];
  const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
  const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  let at = all.indexOf(document.activeElement);
  if (at < 0) return all.find((pick) => !pick.disabled)?.focus();
  do at += by;
  while (all[at]?.disabled);
  all[at]?.focus();
}

function intoName() {
  $("name").focus();
  if (state.restored) $("name").select();
}

/** What the key does, or nothing if it is the browser's. On a Mac, Alt with a letter writes one, so Ctrl is used. */
function meaning(event) {
  const { key, target } = event;
  const mac = navigator.platform.startsWith("Mac");
  const modifier = mac ? event.ctrlKey : event.altKey && !event.ctrlKey;
  const command = mac ? event.metaKey : event.ctrlKey && !event.altKey;
  const inName = target === $("name");
  const typing = inName && target.value && !state.restored;
  if (target.matches("#search, #by, #target, select")) return null;
  if (modifier) return WITH_ALT[/^[a-z]$/i.test(key) ? key.toLowerCase() : event.code.slice(3).toLowerCase()];
  if (command && key.toLowerCase() === "z") return event.shiftKey ? redo : typing ? null : undo;
  if (command || onPanel()) return null;
  if (key === "Enter") return inName || focusedPick() || !target.matches("button, summary, input") ? () => name() : null;
  if (key === " " && focusedPick()) return () => toggle(target.value, event.shiftKey);
  if (key.startsWith("Arrow") && !(inName && target.value && key !== "ArrowUp")) return () => move(key);
  if (key.startsWith("Arrow")) state.restored = false; // The reviewer is moving within the name, to edit it.
  else if ((key !== " " && [...key].length === 1) || ["Backspace", "Dead", "Process"].includes(key)) intoName();
  return null;
}

function inViewer({ key, altKey }) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  return by && state.viewer && !state.viewer.text && !altKey ? () => turn(by) : null;
}

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") return event.preventDefault();
    if (event.isComposing) return;
    const act = document.querySelector("dialog[open]") ? inViewer(event) : meaning(event);
    if (!act) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) act();
  });
  addEventListener("keyup", (event) => event.key === " " && focusedPick() && event.preventDefault());
}
