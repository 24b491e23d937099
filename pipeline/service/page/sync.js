// Keeps the page in step with the service. Actions wait in a queue, so the reviewer never has to.

import { entries } from "./entries.js";
import { chosen } from "./selection.js";
import { call, images, request } from "./shared.js";
import { changed, onPanel, state, toast } from "./state.js";
import { open, openNext, resume } from "./views.js";

const BATCH = { files: 16, bytes: 2 ** 26 };
let latest = 0;

/** A window that is about to open a card names none, and is given one. */
function watching() {
  const { window, by, told, doubtful, tab, view, resuming } = state;
  const card = tab === "review" ? (view?.key ?? (resuming?.key || null)) : "";
  return new URLSearchParams({ window, by, told, doubtful_first: doubtful, ...(card === null ? {} : { card: card.slice(0, 100) }) });
}

export async function refresh() {
  const mine = ++latest;
  const shown = [...state.sent];
  const before = state.review;
  try {
    const review = await call(`/review?${watching()}`);
    if (mine !== latest) return;
    if (onPanel()) await followPanel(review);
    Object.assign(state, { review, problem: null, sent: state.sent.filter((action) => !shown.includes(action)) });
    if (state.tab === "classes" && (before?.revision !== review.revision || !state.view)) state.audit = await call("/audit");
    followCollection();
    if (!state.view && !state.waiting.length) goOn();
  } catch (error) {
    state.problem = error.message;
  }
  changed();
}

function goOn() {
  const { resuming } = state;
  state.resuming = null;
  resuming ? resume(resuming.key, resuming.selection) : openNext();
}

async function followPanel({ revision, embedding }) {
  const { tab, target, panel } = state;
  const of = JSON.stringify([tab, target, revision, embedding]);
  if (panel?.of === of && panel.found?.settled !== false) return;
  const asked = call(tab === "accept" ? `/review/acceptance?target=${target}` : "/review/counts");
  const answer = await asked.then((found) => ({ found }), (error) => ({ problem: error.message }));
  if (state.tab === tab && state.target === target) state.panel = { tab, of, ...answer };
}

/** A class or the list of checks follows renamings and changes, unless images of it are selected. */
function followCollection() {
  const view = state.view;
  if (!["class", "suspects", "checked"].includes(view?.kind) || state.waiting.length || state.sent.length) return;
  const entry = entries().find((one) => one.key === view.key);
  if (entry) Object.assign(view, { text: entry.text, about: entry.about });
  if (chosen().length || state.viewer || state.questions.length) return;
  if (!entry) state.view = null;
  else if (entry.size !== view.size || view.done.length) open(entry);
}

export async function keepRefreshing() {
  if (!state.waiting.length) await refresh();
  setTimeout(keepRefreshing, state.review?.refreshing || !(state.view || state.panel) ? 400 : 1500);
}

/** An action is {route, body, hides, then}. `hides` are the images that it takes off the cards. */
export function send(action) {
  action.body = { window: state.window, by: state.by.trim() || null, ...action.body };
  if (state.waiting.push(action) === 1) work();
  changed();
}

async function work() {
  for (let action; (action = state.waiting[0]); state.waiting.shift()) {
    try {
      const answer = await call(`/actions/${action.route}`, action.body);
      state.sent.push(action);
      if (answer?.note) state.questions.push({ text: answer.note, choices: [] });
      action.then?.(answer);
    } catch (error) {
      const choices = error.choices ?? (action.hides ? [{ text: "Try again", fields: {} }] : []);
      state.questions.push({ ...action, text: action.hides ? `Not saved yet. ${error.message}` : error.message, choices });
    }
  }
  changed();
  await refresh();
}

/** Without a choice, the action is given up. */
export function answer(question, choice) {
  state.questions = state.questions.filter((other) => other !== question);
  if (choice) send({ route: question.route, hides: question.hides, then: question.then, body: { ...question.body, ...choice.fields } });
  changed();
}

let uploading = Promise.resolve();
/** In parts, and after any that are still being sent. */
export function upload(files) {
  state.uploads.total += files.length;
  changed();
  uploading = uploading.then(async () => {
    const results = [];
    while (files.length) {
      const [form, part] = [new FormData(), []];
      for (let bytes = 0; files.length && part.length < BATCH.files && bytes < BATCH.bytes; bytes += part.at(-1).size) part.push(files.shift());
      for (const file of part) form.append("images", file);
      results.push(...(await call("/actions/drop", form).catch((error) => part.map((file) => ({ path: file.name, error: error.message })))));
      state.uploads.done += part.length;
      changed();
    }
    if (state.uploads.done === state.uploads.total) state.uploads = { done: 0, total: 0 };
    await refresh();
    return told(results);
  });
  return uploading;
}

function told(results) {
  const [refused, read] = [results.filter((one) => one.error), results.filter((one) => one.id)];
  const twice = read.filter((one) => one.duplicate).length;
  if (refused.length) state.questions.push({ text: `Not added: ${refused.slice(0, 5).map((one) => `${one.path} (${one.error})`).join(", ")}${refused.length > 5 ? ", and others" : ""}.`, choices: [] });
  if (read.length) toast([read.length > twice && `Added ${images(read.length - twice)}.`, twice && `${images(twice)} ${twice === 1 ? "was" : "were"} here already.`].filter(Boolean).join(" "));
  changed();
  return read;
}

/** It waits until all that the reviewer has done is saved. */
export async function download(path, name) {
  toast("Preparing the file…");
  while (state.waiting.length) await new Promise((done) => setTimeout(done, 50));
  const file = await (await request(path)).blob();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
}
