"""The review page, in headless Chromium."""

import base64
import csv

import pytest
from playwright.sync_api import expect
from samples import browser, encoded, picture, serving, write_classes

from pipeline import Recognizer

pytestmark = pytest.mark.processes
NAME = "<img src=x onerror=alert(1)> a very long name of a class that must be shown whole"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium():
    with browser() as found:
        yield found


@pytest.fixture
def page(chromium):
    page, faults = chromium.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def inbox(tmp_path):
    return write_classes(tmp_path / "inbox", {"1": 100, "2": 101, "3": 200, "4": 201}, 12, start=20, noise=15)


def shown(page):
    return page.locator(".pick").evaluate_all("picks => picks.map(pick => pick.value)")


def test_naming_a_group_by_mouse_with_undo_and_export(page, saved, inbox):
    with serving(saved, inbox) as url:
        page.goto(url)
        expect(page.locator("#title")).to_have_text("New group")
        first = shown(page)
        page.locator(".pick").nth(9).click()
        page.locator(".pick").nth(11).click(modifiers=["Shift"])
        page.fill("#name", NAME)
        page.get_by_role("button", name="Name 9 images").click()
        expect(page.locator("#progress-text")).to_contain_text("39 left, 9 confirmed")
        expect(page.locator("#labels option")).to_have_count(5)
        second = shown(page)
        expect(page.locator("#progress-text")).to_have_text("39 left, 9 confirmed")
        assert shown(page) == second != first  # The suggestions have been refreshed behind it.
        page.click("#undo")
        expect(page.locator("#progress-text")).to_contain_text("48 left")
        assert shown(page) == first
        page.fill("#name", NAME)
        page.press("#name", "Enter")
        expect(page.locator("#progress-text")).to_contain_text("12 confirmed")
        with page.expect_download() as download:
            page.click("#export")
        with open(download.value.path(), encoding="utf-8-sig") as file:
            assert [row["label"] for row in csv.DictReader(file) if row["status"] == "confirmed"] == [NAME] * 12
        page.click("#tab-classes")
        expect(page.locator("#title")).to_have_text(NAME)
        assert page.locator("#list span", has_text=NAME).evaluate("span => span.scrollWidth <= span.clientWidth")


def test_a_whole_review_by_keyboard(page, saved, inbox):
    with serving(saved, inbox) as url:
        page.goto(url)
        expect(page.locator("#title")).to_have_text("New group")
        page.keyboard.press("s")
        expect(page.locator("#progress-text")).to_have_text("36 left, 0 confirmed, 12 skipped")
        for key in ("ArrowRight", "ArrowRight", "Space"):
            page.keyboard.press(key)
        expect(page.locator("#submit")).to_have_text("Name 11 images")
        page.keyboard.press("v")
        expect(page.locator("#viewer-similar img")).to_have_count(6)
        page.wait_for_function("() => document.getElementById('large').naturalWidth > 0")
        for key in ("Escape", "Space", "n", *"wren", "Enter"):
            page.keyboard.press(key)
        for left in (24, 12):
            expect(page.locator("#progress-text")).to_have_text(f"{left} left, {36 - left} confirmed, 12 skipped")
            expect(page.locator("#submit")).to_have_text("Confirm 12 images")
            page.keyboard.press("Enter")
        expect(page.locator("#empty h1")).to_have_text("All done")
    recognizer = Recognizer.load(saved)
    assert [len(recognizer.examples(label)) for label in ("a", "b", "wren")] == [18, 18, 12]


def test_correcting_the_taught_classes(page, saved):
    recognizer = Recognizer.load(saved)
    recognizer.relabel(recognizer.examples("a")[0], "b")
    recognizer.save(saved)
    with serving(saved) as url:
        page.goto(url)
        page.click("#tab-classes")
        page.get_by_role("button", name="Suspected wrong labels 1").click()
        expect(page.locator(".tile")).to_contain_text("b → a?")
        page.locator(".pick").click()
        page.fill("#name", "a")
        page.get_by_role("button", name="Move 1 image").click()
        expect(page.locator("#empty h1")).to_have_text("No label looks wrong")
        page.get_by_role("button", name="d 6", exact=True).click()
        for name, action in (("c", "Merge"), ("sea", "Rename")):
            page.click("#rename")
            page.fill("#renamer-name", name)
            page.get_by_role("button", name=action, exact=True).click()
            expect(page.locator("#title")).to_have_text(name)
        page.locator(".pick").first.click()
        page.get_by_role("button", name="Remove").click()
        expect(page.locator(".pick")).to_have_count(11)
    recognizer = Recognizer.load(saved)
    assert {label: len(recognizer.examples(label)) for label in recognizer.labels} == {"a": 6, "b": 6, "sea": 11}


DROP = """files => {
  const data = new DataTransfer();
  for (const [name, text] of files) data.items.add(new File([Uint8Array.from(atob(text), c => c.charCodeAt(0))], name));
  document.dispatchEvent(new DragEvent("drop", {dataTransfer: data}));
}"""


def test_from_nothing_with_dropped_files_and_then_a_lost_service(page, blank, tmp_path):
    blank.save(tmp_path / "r")
    contents = [encoded(picture(kind, n, noise=15)) for kind in (200, 201) for n in range(12)] + [b"no"]
    with serving(tmp_path / "r") as url:
        page.goto(url)
        expect(page.locator("#empty h1")).to_have_text("No images to review")
        page.evaluate(DROP, [(f"{n}.png", base64.b64encode(content).decode()) for n, content in enumerate(contents)])
        expect(page.locator("#toast")).to_contain_text("Added 24 images. 1 cannot be read, such as 24.png")
        expect(page.locator("#list .new")).to_have_count(2)
    expect(page.locator("#problem")).to_contain_text("does not answer")
