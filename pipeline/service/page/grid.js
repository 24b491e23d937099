// The grid of thumbnails and its selection. Nothing in it moves until `show` is called again.

import { $, element, picture } from "./shared.js";

const picks = () => [...$("grid").querySelectorAll(".pick")];
const open = () => picks().filter((pick) => !pick.disabled);
const isOn = (pick) => pick.ariaPressed === "true";
let anchor = null;

export const grid = {
  onChange() {},
  onView() {},
  selected: () => open().filter(isOn).map((pick) => pick.value),
  unselected: () => open().filter((pick) => !isOn(pick)).map((pick) => pick.value),
  focused: () => picks().find((pick) => pick === document.activeElement)?.value,

  /** Tiles are {id, caption}. With `selected`, all start selected and a click drops one. */
  show(tiles, selected) {
    anchor = null;
    $("grid").className = selected ? "dropping" : "";
    $("grid").replaceChildren();
    $("grid").scrollTop = 0;
    this.add(tiles, selected);
  },

  add(tiles, selected) {
    for (const { id, caption = "" } of tiles) {
      const pick = element("button", { className: "pick", value: id, ariaPressed: String(selected) }, picture(id, "image"));
      pick.onclick = (event) => toggle(pick, event.shiftKey);
      const zoom = element("button", { className: "zoom", title: "View large", tabIndex: -1, onclick: () => grid.onView(id) }, "⤢");
      $("grid").append(element("div", { className: "tile" }, pick, zoom, element("div", {}, caption)));
    }
    this.onChange();
  },

  /** Greys out images that have been dealt with, where they are. */
  finish(ids, caption) {
    for (const pick of picks().filter((pick) => ids.includes(pick.value))) {
      Object.assign(pick, { disabled: true, ariaPressed: "false" });
      pick.parentElement.title = caption;
    }
    this.onChange();
  },

  toggleAll() {
    const on = this.selected().length === 0;
    for (const pick of open()) pick.ariaPressed = String(on);
    this.onChange();
  },

  move(key) {
    const all = picks();
    const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
    let at = all.indexOf(document.activeElement);
    if (at < 0) return open()[0]?.focus();
    do at += step;
    while (all[at]?.disabled);
    all[at]?.focus();
  },

  toggleFocused(range) {
    if (this.focused()) toggle(document.activeElement, range);
  },
};

function toggle(pick, range) {
  const all = open();
  const ends = [all.indexOf(range && all.includes(anchor) ? anchor : pick), all.indexOf(pick)].sort((a, b) => a - b);
  const on = range && all.includes(anchor) ? isOn(anchor) : !isOn(pick);
  for (const one of all.slice(ends[0], ends[1] + 1)) one.ariaPressed = String(on);
  anchor = pick;
  grid.onChange();
}
