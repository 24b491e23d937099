// Shows the tabs Accept and Results.

import { $, element, fill, images, number, set } from "./shared.js";
import { state } from "./state.js";

const row = (...cells) => element("tr", {}, ...cells);
const head = (...parts) => element("th", {}, ...parts);
const cell = (...parts) => element("td", {}, ...parts);
const table = (titles, rows) => [element("thead", {}, row(...titles)), element("tbody", {}, ...rows)];

function ofClass({ label, suggested, checks, right, accepted, verdict }) {
  const share = element("small", {}, `${Math.floor((100 * right) / checks)}%`); // Never rounded up to the target.
  const figure = checks ? [`${number(right)} of ${number(checks)}`, share] : ["none"];
  const outcome = element("td", { className: accepted ? "seen" : "not" }, accepted ? number(accepted) : verdict);
  return row(head(label), cell(number(suggested)), cell(...figure), outcome);
}

function acceptance(found, busy) {
  const [now, more] = found?.sentences ?? [];
  const ready = found?.settled && !busy;
  const replaces = state.review.counts.accepted ? " instead" : "";
  set("accept-now", found && !found.settled ? "The suggestions are being brought up to date…" : now);
  set("accept-more", found?.settled && more);
  set("accept", found?.accepts && (found.in_force ? "Accepted" : `Accept ${images(found.accepts)}${replaces}`), { disabled: !ready || found.in_force, className: found?.in_force ? "" : "primary" });
  set("accept-check", found?.next_checks && `Check ${number(found.next_checks)} more`, { disabled: !ready, className: found?.accepts ? "" : "primary" });
  const classes = found?.classes ?? [];
  const titles = () => ["class", "suggested", "checks right", "to accept"].map((title) => head(title));
  fill($("accept-classes"), classes, () => (classes.length ? table(titles(), classes.map(ofClass)) : []));
}

function ofCount({ estimate, interval, status }) {
  const below = interval === estimate ? [] : [element("small", {}, interval)];
  return element("td", { className: status }, estimate || status, ...below);
}

function results(found) {
  const title = (name, i) => head(name, element("small", {}, `${number(found.checks[i])} checked`));
  const line = ({ name, kind, cells }) => element("tr", { className: kind }, head(name), ...cells.map(ofCount));
  fill($("counts"), found, () => (found ? table([head("class"), ...found.samples.map(title)], found.lines.map(line)) : []));
  const notes = [
    found?.absent.length && `Not detected in any sample: ${found.absent.join(", ")}.`,
    found?.further_samples && `${number(found.further_samples)} further samples are only in the download.`,
    ...(found?.notes ?? []),
  ].filter(Boolean);
  fill($("counts-notes"), notes, () => notes.map((text) => element("li", {}, text)));
  $("counts-download").disabled = $("counts-check").disabled = !found;
}

export function panels({ tab, panel, waiting, sent }) {
  const own = panel?.tab === tab ? panel : null;
  $("accept-panel").hidden = tab !== "accept";
  $("results-panel").hidden = tab !== "results";
  set(`${tab === "accept" ? "accept" : "counts"}-problem`, own ? own.problem : "Working it out…");
  if (tab === "accept") acceptance(own?.found, waiting.length || sent.length);
  if (tab === "results") results(own?.found);
}
