// The entries of the list. One that `starts` in the mode "drop" is a suggestion, and the others are only collections.

import { percent } from "./shared.js";
import { dealtWith, state } from "./state.js";

export const CHECK = { key: "check", kind: "check", section: "Others", text: "Check", about: "A random draw, which shows how good the rest is. These answers are not taught." };

function described(card) {
  switch (card.kind) {
    case "new": {
      const like = card.label === null ? "" : `, and most like ${card.label}`;
      return { section: "New groups", text: `New group ${card.number}`, about: `${percent(card.sure)} likely to be new${like}.`, starts: "drop" };
    }
    case "probably":
      return { section: "Worth a look", text: `Probably ${card.label}`, about: "They keep apart from its taught images.", starts: "drop", label: card.label };
    case "known": {
      const about = state.review.only_named.includes(card.label) ? "A guess from its name alone." : `${percent(card.sure)} sure.`;
      return { section: "Known classes", text: card.label, about, starts: "drop", label: card.label };
    }
    case "check":
      return CHECK;
    default:
      return { section: "Others", text: card.kind === "alone" ? "In no group" : "Skipped" };
  }
}

function ofCard(card, gone) {
  const ids = card.ids.filter((id) => !gone.has(id));
  const entry = { key: card.key, kind: card.kind, ids, size: card.size - card.ids.length + ids.length, ...described(card) };
  return card.small ? { ...entry, section: "Small groups" } : entry;
}

function ofReview({ cards, check, checked, counts, dropped }) {
  const gone = dealtWith();
  const other = (key, text, size, about) => ({ key, kind: key, section: "Others", text, size, about });
  return [
    ...[...cards, check].map((card) => ofCard(card, gone)),
    other("checked", "Checked", checked, "The answers to random checks, the latest first."),
    other("accepted", "Accepted", counts.accepted, "Nobody has confirmed these, and they are not taught."),
    other("dropped", "Added on this page", dropped),
  ];
}

function ofClasses({ classes }, audit) {
  const alike = (label) => audit.alike.filter((pair) => pair.labels.includes(label)).map((pair) => `It looks like ${pair.labels.find((one) => one !== label)}.`);
  const doubts = { key: "suspects", kind: "suspects", section: "Worth a look", text: "May be mislabelled", about: "Each was judged by a model that had not seen it.", size: audit.suspects.length };
  const own = classes.toSorted((a, b) => b.good - a.good).map((one) => {
    const section = one.good ? "Good parts" : classes.some((other) => other.good) ? "Defects" : "Classes";
    const role = one.good ? ["Every part is compared with these good ones."] : [];
    return { key: `class-${one.id}`, kind: "class", good: one.good, section, text: one.label, about: [...role, ...alike(one.label)].join(" "), size: one.images };
  });
  return [...(doubts.size ? [doubts] : []), ...own];
}

export function entries() {
  const { review, audit, tab } = state;
  if (!review) return [];
  if (tab === "classes") return ofClasses(review, audit);
  return tab === "review" ? ofReview(review).filter((entry) => entry.size > 0) : [];
}
