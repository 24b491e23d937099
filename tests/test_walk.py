"""Two reviewers with one name act at random. What is stored must be what their screens told them."""

import re
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from browsers import PICKS, SELECTED, SHOWN
from samples import free_port, serving, write_classes

from pipeline import Recognizer

pytestmark = pytest.mark.processes
OPEN = PICKS.format(":enabled")
CHOICES = "[...document.querySelectorAll('#questions button')].map(button => button.innerText)"
AT_REST = """!/Saving|Connecting/.test(document.getElementById('progress-text').innerText)
  && document.getElementById('problem').hidden && !/Sorting|Loading/.test(document.getElementById('title').innerText)"""
MOVES = {"click": 5, "select": 1, "split": 1, "name": 6, "join": 2, "check": 1, "undo": 3, "redo": 1, "reload": 0.3}
TURNS = 90


class Said(NamedTuple):
    turn: int
    reviewer: int
    kind: str
    image: str
    label: str


class Step(NamedTuple):
    added: set
    removed: set


@dataclass
class Reviewer:
    number: int
    page: object
    clicked: set = field(default_factory=set)
    undo: list = field(default_factory=list)
    redo: list = field(default_factory=list)


@dataclass
class Walk:
    rng: object
    said: set = field(default_factory=set)
    met: Counter = field(default_factory=Counter)
    turn: int = 0

    def standing(self, kind):
        return {one.image: one.label for one in sorted(self.said) if one.kind == kind}

    def rejected(self):
        return {(one.image, one.label) for one in self.said if one.kind == "rejected"}

    def click(self, reviewer, _):
        page = reviewer.page
        if not (picks := page.js(OPEN)):
            return
        n = int(self.rng.integers(len(picks)))
        shift = self.rng.random() < 0.25
        before = set(page.js(SELECTED))
        page.click(".pick:enabled", n, shift)
        flipped = before ^ set(page.js(SELECTED))
        assert shift or flipped == {picks[n]}
        reviewer.clicked |= flipped

    def select(self, reviewer, _):
        page = reviewer.page
        if page.js(OPEN):
            none = page.text("#all") == "Select none"
            page.click("#all")
            page.until(f"{SELECTED}.length === {0 if none else f'{OPEN}.length'}")

    def split(self, reviewer, _):
        page = reviewer.page
        if page.js("document.getElementById('split').hidden"):
            return
        title = page.text("#title").split(" · ")[0]
        before = set(page.js(OPEN))
        selected = set(page.js(SELECTED))
        page.click("#split")
        page.shows("#title", f"{title}, part 1")
        part = set(page.js(SHOWN))
        assert set(page.js(SELECTED)) & before == selected & part
        self.met["split"] += 1

    def join(self, reviewer, other):
        key = other.page.js("location.hash").split("/")[1]
        if key != "check":
            reviewer.page.js(f"document.querySelector('#list button[value=\"{key}\"]')?.click()")

    def check(self, reviewer, _):
        reviewer.page.js("document.querySelector('#list button.check')?.click()")

    def reload(self, reviewer, _):
        reviewer.page.reload()

    def choose(self, page):
        """It returns the text of the button."""
        choices = page.js(CHOICES)
        n = int(self.rng.integers(len(choices) - 1)) if self.rng.random() < 0.85 else len(choices) - 1
        page.click("#questions button", n)
        page.until(AT_REST)
        return choices[n]

    def name(self, reviewer, _):
        page = reviewer.page
        ids = page.js(SELECTED)
        others = [image for image in page.js(OPEN) if image not in ids]
        dropping = "Click those that do not belong" in page.text("#sentence")
        assert ids or not dropping
        if not ids:
            return self.click(reviewer, None)
        kind = "checked" if page.text("#title").startswith("Check") else "confirmed"
        label = str(self.rng.choice(["a", "b"], p=[0.7, 0.3]))
        out = others if dropping and kind == "confirmed" else []
        assert set(out) <= reviewer.clicked
        page.js("document.getElementById('name').select()")
        page.press(label)
        assert re.fullmatch(f"(Name|Check) {len(ids)} as {label}", page.text("#submit"))
        page.press("Enter")
        page.until(AT_REST)

        standing = self.standing(kind)
        taught = self.standing("confirmed")
        against = [i for i in ids if standing.get(i, label) != label and (kind == "confirmed" or i not in taught)]
        if against:
            assert f"has meanwhile {kind}" in page.text("#questions")
            choice = self.choose(page)
            self.met[choice.split()[0]] += 1
            if choice == "Give it up":
                return
            ids = [image for image in ids if image not in against] if choice.startswith("Keep") else ids
        taken_out = [image for image in out if standing.get(image) == label]
        if taken_out:
            assert "You clicked them out" in page.text("#questions")
            choice = self.choose(page)
            self.met[choice.split()[0]] += 1
            if choice == "Give it up":
                return
            taken_out = taken_out if choice.startswith("Take") else []
        assert not page.text("#questions")

        out = [image for image in out if image not in taught or image in taken_out]
        added = {Said(self.turn, reviewer.number, kind, image, label) for image in ids}
        added |= {Said(self.turn, reviewer.number, "rejected", image, label) for image in out}
        mine = {one for one in self.said if one.reviewer == reviewer.number}
        removed = {one for one in mine if one.kind == kind and one.image in ids}
        removed |= {one for one in mine if one.kind == "rejected" and one.image in out and one.label == label}
        removed |= {one for one in self.said if one.kind == "confirmed" and one.image in taken_out}
        self.met[kind] += 1
        self.met["agreed"] += any(standing.get(image) == label for image in ids)
        self.met["partly"] += bool(others) and not dropping
        self.met["rejected"] += bool(out)
        self.said = self.said - removed | added
        reviewer.undo.append(Step(added, removed))
        reviewer.redo.clear()

    def _revert(self, reviewer, key, source, target):
        if not source:
            return
        page = reviewer.page
        page.press(key)
        page.until(AT_REST)
        step = source[-1]
        if "cannot be undone" in page.text("#questions"):
            assert self.met["Take"]  # Only taking an image out touches another's statement.
            return page.click("#questions button", len(page.js(CHOICES)) - 1)
        assert step.added <= self.said
        shared = {one.image for one in step.added} & {one.image for one in self.said if one.reviewer != reviewer.number}
        self.met["undone beneath another's"] += bool(shared)
        self.said = self.said - step.added | step.removed
        target.append(Step(source.pop().removed, step.added))

    def undo(self, reviewer, _):
        self._revert(reviewer, "Alt+u", reviewer.undo, reviewer.redo)

    def redo(self, reviewer, _):
        self._revert(reviewer, "Alt+r", reviewer.redo, reviewer.undo)


def assert_stored(walk, folder, taught_before):
    knowledge = Recognizer.load(folder).knowledge
    assert {example.id: example.label for example in knowledge.examples} == taught_before | walk.standing("confirmed")
    assert {(image, label) for image in knowledge.marks for label in knowledge.rejected(image)} == walk.rejected()
    checks = {image: knowledge.marked_as(image, "checked") for image in knowledge.marks}
    assert {image: label for image, label in checks.items() if label} == walk.standing("checked")


def test_a_random_walk_in_two_windows_stores_exactly_what_the_screens_said(opener, saved, tmp_path):
    kinds = {str(k): k for k in (100, 101, 200, 201, 202, 203)}
    inbox = write_classes(tmp_path / "inbox", kinds, 20, start=20, noise=15)
    taught_before = {example.id: example.label for example in Recognizer.load(saved).examples()}
    walk = Walk(np.random.default_rng(3))
    port = free_port()
    chances = np.array(list(MOVES.values())) / sum(MOVES.values())
    # Every kind of meeting happens at the start, whatever the cards are, and chance does the rest.
    opening = [(0, "click"), (1, "join"), (1, "name"), (0, "name"), (1, "undo"), (0, "split"), (0, "name")]
    opening += [(1, "check"), (1, "click"), (1, "name")]
    with ExitStack() as service, opener() as first, opener() as second:
        url = service.enter_context(serving(saved, inbox, port=port))
        reviewers = [Reviewer(0, first), Reviewer(1, second)]
        for page in (first, second):
            page.goto(url)
            page.shows("#title", "New group")
            page.click("#by")
            page.press(*"lab", "Enter")
        for walk.turn in range(TURNS):
            number, move = (
                opening.pop(0) if opening else (walk.rng.integers(2), walk.rng.choice(list(MOVES), p=chances))
            )
            if walk.turn == TURNS // 2:
                service.close()
                service.enter_context(serving(saved, inbox, port=port))
            reviewer = reviewers[number]
            reviewer.page.until(AT_REST)
            getattr(walk, move)(reviewer, reviewers[1 - number])
            reviewer.page.until(AT_REST)
            if move in ("name", "undo", "redo"):
                assert_stored(walk, saved, taught_before)
        assert not (first.faults or second.faults)
    wanted = {"split", "confirmed", "checked", "rejected", "partly", "undone beneath another's"}
    assert wanted <= (+walk.met).keys(), walk.met
