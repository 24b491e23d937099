// The Classes tab: what has been taught, and its corrections.

import { grid } from "./grid.js";
import { $, call, element, images, percent, showEmpty, showList, showWork, toast } from "./shared.js";

const PAGE = 200;
const SUSPECTS = Symbol("suspects");
let all = [];
let audit = null;
let current = null;
let guard = null; // Runs an action as main.js does, with its errors shown.

function list() {
  const entry = (section, text, count, what) => ({ section, text, count, current: what === current, open: () => guard(() => open(what)) });
  const alike = (audit?.alike ?? []).map(({ labels }) => ({ ...entry("Look the same", labels.join(" and "), "", labels[0]), current: false }));
  showList([
    ...(all.length > 1 ? [entry("Checks", "Suspected wrong labels", audit?.suspects.length ?? "…", SUSPECTS)] : []),
    ...alike,
    ...all.map((one) => entry("Taught classes", one.label, one.images, one.label)),
  ]);
}

async function page(label, start) {
  const found = await call(`/examples?${new URLSearchParams({ label, start, count: PAGE })}`);
  const tiles = found.map((one) => ({ id: one.id, caption: one.name }));
  start ? grid.add(tiles, false) : grid.show(tiles, false);
  const more = element("button", { onclick: () => guard(() => (more.remove(), page(label, start + PAGE))) }, "Show more");
  if (found.length === PAGE) $("grid").append(more);
}

async function open(what) {
  current = what;
  list();
  $("rename").hidden = what === SUSPECTS;
  $("name").value = "";
  if (what !== SUSPECTS) {
    await page(what, 0);
    return showWork(what, `${images(all.find((one) => one.label === what).images)}. Select any that are wrong, and move or remove them.`);
  }
  if (!audit) return showEmpty("Checking the labels…", "Each image is judged as if it had not been taught.");
  if (!audit.suspects.length) return showEmpty("No label looks wrong", "Each image was judged as if it had not been taught.");
  showWork("Suspected wrong labels", "These look more like another class than like their own. Select any that are wrong.");
  grid.show(audit.suspects.map((one) => ({ id: one.id, caption: `${one.label} → ${one.looks_like}? ${percent(one.probability)}` })), false);
}

async function reload(what = current) {
  all = await call("/classes");
  audit = null;
  call("/audit").then((found) => {
    audit = found;
    if ($("tab-classes").ariaPressed === "true") current === SUSPECTS ? open(SUSPECTS) : list();
  }, (error) => toast(error.message, true));
  list();
  if (!all.length) return showEmpty("Nothing is taught yet", "Name a group under Review, and its class appears here.");
  await open(what === SUSPECTS || all.some((one) => one.label === what) ? what : all[0].label);
}

const merges = () => all.some((one) => one.label === $("renamer-name").value.trim() && one.label !== current);
$("renamer-name").oninput = () => ($("renamer-submit").textContent = merges() ? "Merge" : "Rename");
$("renamer-cancel").onclick = () => $("renamer").close();
$("rename").onclick = () => {
  $("renamer-title").textContent = $("renamer-name").value = current;
  $("renamer-name").oninput();
  $("renamer").showModal();
  $("renamer-name").select();
};
$("renamer-form").onsubmit = (event) => {
  event.preventDefault();
  $("renamer").close();
  const [name, merging] = [$("renamer-name").value.trim(), merges()];
  guard(async () => {
    await (merging ? call("/classes/merge", { labels: [current], into: name }) : call("/classes/rename", { label: current, name }));
    toast(`${merging ? "Merged" : "Renamed"} ${current} ${merging ? "into" : "to"} ${name}.`);
    await reload(name);
  });
};

export const classes = {
  enter(guarded) {
    guard = guarded;
    return reload();
  },
  update() {},
  buttons: (count) => [`Move ${images(count)}`, "Remove"],
  undone: () => reload(),

  async name(ids, label) {
    await call("/examples/relabel", { ids, label });
    toast(`Moved ${images(ids.length)} to ${label}.`);
    await reload();
  },

  async other(ids) {
    await call("/examples/remove", { ids });
    toast(`Removed ${images(ids.length)}. Your files are untouched.`);
    await reload();
  },

  step(by) {
    const next = all[all.findIndex((one) => one.label === current) + by];
    if (next) guard(() => open(next.label));
  },
};
