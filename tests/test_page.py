"""The review page, in Chromium and in Firefox."""

import csv
import runpy
import shutil
import subprocess
import time

import pytest
import requests
from browsers import SELECTED, SHOWN
from captions import KINDS, WORDS
from samples import ROOT, free_port, listening, pcoc, picture, serving, settled, wait_for, write_classes

from pipeline import Recognizer

pytestmark = pytest.mark.processes
NAME = "<img src=x onerror=alert(1)> a very long name of a class that must be shown whole"
NAME_TYPED = "document.getElementById('name').value"
GLANCE = 0.4  # Seconds, until the page takes a card to have been seen.
# No driver can promise how soon one key follows another, so the second is dated a tenth of a second after the first.
NEXT_KEY_BUT_ONE_IS_EARLY = """addEventListener("keydown", () => {
  const [value, once] = [performance.now() + 100, {capture: true, once: true}];
  const date = (event) => Object.defineProperty(event, "timeStamp", {value});
  addEventListener("keydown", date, once);
}, {once: true})"""


@pytest.fixture
def url(page, saved, inbox):
    with serving(saved, inbox) as address:
        page.goto(address)
        page.shows("#title", "New group")
        yield address


def stored(folder):
    return {example.id: example.label for example in Recognizer.load(folder).examples()}


def counted(page, text):
    page.until("document.getElementById('progress-text').innerText", text)


def test_typing_is_naming_and_the_next_name_loses_no_letter(page, url, saved):
    first = page.js(SHOWN)
    page.click(".pick", 10)
    page.click(".pick", 11, shift=True)
    page.press(*"solmundella", "Enter", *"usa", "Space", *"jk", "Enter")
    counted(page, "22 confirmed, 26 left")
    labels = stored(saved)
    assert [labels.get(image) for image in first] == ["solmundella"] * 10 + [None] * 2
    assert list(labels.values()).count("usa jk") == 12


def test_undo_brings_back_the_selection_and_the_text_and_enter_then_confirms(page, url, saved):
    ids = page.js(SHOWN)
    page.press("Alt+a", "ArrowUp", "Space", "ArrowRight", "Space", *"wren", "Enter", "Alt+a", *"tit", "Enter")
    counted(page, "12 confirmed, 36 left")
    page.click("#undo")
    counted(page, "2 confirmed, 46 left")
    assert (page.js(SELECTED), page.js(NAME_TYPED)) == (ids[2:], "tit")
    page.press("Alt+r")
    counted(page, "12 confirmed, 36 left")
    page.click("#undo")
    counted(page, "2 confirmed, 46 left")
    page.press(*"finch", "Enter")  # It replaces the name that came back.
    counted(page, "12 confirmed, 36 left")
    assert [stored(saved)[image] for image in ids] == ["wren"] * 2 + ["finch"] * 10
    for left in ("2 confirmed, 46 left", "0 confirmed, 48 left"):
        page.press("Control+z")
        counted(page, left)
    assert page.js(NAME_TYPED) == "wren"
    page.click("#list button.known")
    assert page.js(NAME_TYPED) == ""


def test_enter_opens_an_entry_and_a_second_enter_confirms_no_unseen_card(page, url):
    page.js("document.querySelector('#list button.known').focus()")
    page.press("Enter")
    page.shows("#submit", "Confirm 12")
    time.sleep(GLANCE)
    counted(page, "0 confirmed, 48 left")
    page.js(NEXT_KEY_BUT_ONE_IS_EARLY)
    page.press("Enter")
    time.sleep(GLANCE)  # A busy browser gets to the second key late.
    page.press("Enter")
    counted(page, "12 confirmed, 36 left")
    page.shows("#submit", "Confirm 12")  # The place in the list is kept.
    time.sleep(GLANCE)
    page.press("Alt+s")
    counted(page, "12 confirmed, 24 left, 12 skipped")
    page.click("#list button.skipped")
    page.shows("#title", "Skipped")
    time.sleep(GLANCE)
    page.click("#all")
    page.click("#other")
    counted(page, "12 confirmed, 36 left")


def rejected(folder):
    knowledge = Recognizer.load(folder).knowledge
    return {image: labels for image in knowledge.marks if (labels := knowledge.rejected(image))}


def test_only_what_was_clicked_out_is_rejected_and_the_sentence_follows_the_selection(page, url, saved):
    ids = page.js(SHOWN)
    page.click("#all")
    page.shows("#sentence", "Click those to name")
    for n in range(3):
        page.click(".pick", n)
    page.press(*"wren", "Enter")
    counted(page, "3 confirmed, 45 left")
    assert rejected(saved) == {} and page.js(SELECTED) == [] and "Click those to name" in page.text("#sentence")
    page.click("#all")
    page.shows("#sentence", "Click those that do not belong")
    page.click(".pick", 11)
    page.press(*"wren", "Enter")
    counted(page, "11 confirmed, 37 left")
    assert rejected(saved) == {ids[11]: {"wren"}}


def test_a_split_parts_the_whole_group_and_keeps_what_was_clicked_out(page, saved, tmp_path):
    with serving(saved, write_classes(tmp_path / "one kind", {"1": 200}, 20, noise=15)) as address:
        page.goto(address)
        page.shows("#title", "New group 1 · 20")
        out = page.js(SHOWN)[:2]
        page.click(".pick", 0)
        page.click(".pick", 1)
        page.click("#split")
        parts = []
        for n, name in enumerate(["wren", "finch"], 1):
            page.shows("#title", f"part {n}")
            parts.append(page.js(SHOWN))
            assert page.js(SELECTED) == [image for image in parts[-1] if image not in out]
            assert "Click those that do not belong" in page.text("#sentence")
            page.press(*name, "Enter")
        counted(page, "18 confirmed, 2 left")
    assert len({*parts[0], *parts[1]}) == 20 and rejected(saved).keys() == set(out)


def test_two_reviewers_start_apart_see_each_other_and_are_told_of_a_replaced_label(opener, page, url, saved):
    ids = page.js(SHOWN)
    page.click("#by")
    page.press(*"first", "Enter")
    with opener() as other:
        other.goto(url)
        other.shows("#list", "open with first")
        other.shows("#title", "New group")
        assert not set(other.js(SHOWN)) & set(ids) and other.js("document.getElementById('by').value") == ""
        other.click("#list button")
        other.shows("#elsewhere", "first")
        page.press(*"wren", "Enter")
        counted(page, "12 confirmed, 36 left")
        other.press(*"tit", "Enter")
        other.shows("#questions", "first has meanwhile confirmed")
        assert stored(saved)[ids[0]] == "wren"
        other.click("#questions button")
        page.shows("#overruled", "moved 12 images to tit")
        page.click("#overruled-show")
        page.shows(".tile", "✓ tit")
        page.until("document.getElementById('overruled').hidden")


def test_checks_are_asked_about_listed_and_corrected(page, url, saved):
    page.click("#list button.check")
    page.shows("#title", "Check · 30")
    first, second = page.js(SHOWN)[:2]
    page.click(".pick", 0)
    page.press("A", "Enter")
    page.shows("#questions", "There is a class 'a' already")
    page.click("#questions button")
    page.click(".pick", 1)
    page.click("#untold")
    page.shows("#list button.checked", "2")
    page.click("#list button.checked")
    page.shows(".tile", "cannot tell")
    page.click(".pick", 0)
    page.press("b", "Enter")
    page.until("[...document.querySelectorAll('.tile > div')].map(one => one.innerText)", ["b", "a"])
    knowledge = Recognizer.load(saved).knowledge
    assert [knowledge.marked_as(image, "checked") for image in (first, second)] == ["a", "b"]


def test_the_viewer_turns_the_tiles_fill_the_window_and_back_returns(page, url):
    ids = page.js(SHOWN)
    side = "document.querySelector('.pick').clientWidth"
    assert page.js(side) > 130
    assert page.js("(area => area.scrollHeight <= area.clientHeight)(document.getElementById('pictures'))")
    page.press("Alt+v")
    page.shows("#viewer-place", "1 of 12")
    page.press("ArrowRight")
    page.shows("#viewer-place", "2 of 12")
    page.click("#viewer-next")
    page.shows("#viewer-place", "3 of 12")
    page.click("#viewer-selected")
    page.click("#viewer-like")
    page.shows("#title", "More like this")
    page.js("history.back()")
    page.shows("#title", "New group")
    assert page.js(SELECTED) == ids[:2] + ids[3:]


def test_checking_accepting_and_the_results(page, saved, tmp_path):
    inbox = write_classes(tmp_path / "weeks", {"may": 100, "june": 100}, 1, noise=15)
    write_classes(inbox, {"may": 100}, 150, start=20, noise=15)
    write_classes(inbox, {"june": 100}, 150, start=200, noise=15)
    with serving(saved, inbox) as address:
        page.goto(f"{address}/#accept")
        page.shows("#accept-more", "unlikely to pay")
        page.js("document.getElementById('target').focus(), document.getElementById('target').select()")
        page.press(*"80")
        checks = 0
        while True:
            page.until("!document.querySelector('#accept-panel .buttons button:not([hidden])')?.disabled")
            page.shows("#accept-now", "80%" if not checks else f"{checks} random")
            if page.js("!document.getElementById('accept').hidden"):
                break
            more = int(page.text("#accept-check").split()[1])
            page.click("#accept-check")
            page.shows("#title", f"Check · {more}")
            page.click("#all")
            page.press("a", "Enter")
            checks += more
        page.shows("#accept-classes", f"{checks} of {checks}\n100%")
        page.until("!document.getElementById('accept').disabled")
        page.click("#accept")
        counted(page, f"1 confirmed, 0 left, {300 - checks} accepted, {checks} checked")
        page.click("#tab-review")
        page.shows("#title", "All done")
        assert page.js("document.getElementById('bar').hidden")
        page.click("#to-results")
        page.shows("#counts", "june")
        counts = {row.sample: row for row in Recognizer.load(saved).count(inbox) if row.label == "a"}
        for row in counts.values():
            assert f"{row.estimate:.0f}\n{row.low:.0f} to {row.high:.0f}" in page.text("#counts")
    assert len(stored(saved)) == 24


def test_on_a_phone_the_header_folds_away_and_nothing_is_wider_than_the_screen(opener, page, url, saved, inbox):
    if not hasattr(page, "page"):
        pytest.skip("Only Chromium's window can be made so small.")
    fits = "document.documentElement.scrollWidth <= innerWidth"
    page.page.set_viewport_size({"width": 360, "height": 640})
    assert page.js("document.querySelector('main').offsetTop") < 64 and page.js(fits)
    page.click("#fold")
    page.click("#tab-results")
    page.shows("#counts", "total")
    assert page.js(fits) and not page.js("document.querySelector('nav').checkVisibility()")
    pcoc("count", saved, inbox, "--report", saved.parent / "counts.html")
    page.goto("about:blank")  # The review page's policy forbids the report's inline style.
    page.page.set_content((saved.parent / "counts.html").read_text())
    assert page.js(fits) and page.text("table").startswith("class")


def test_correcting_the_taught_classes(page, saved):
    recognizer = Recognizer.load(saved)
    recognizer.relabel(recognizer.examples("a")[0], "b")
    recognizer.save(saved)
    with serving(saved) as url:
        page.goto(url)
        page.click("#tab-classes")
        page.shows(".tile", "b, but looks like a")
        page.click(".pick")
        page.press("Alt+v")
        page.until("document.getElementById('viewer-label').placeholder", "a")
        page.until("document.getElementById('large').naturalWidth > 0")
        time.sleep(GLANCE)
        page.press("Enter")
        page.until("document.querySelectorAll('#list button').length", 4)
        page.click("#list button", 3)
        page.shows("#title", "d · 6")
        requests.post(f"{url}/classes/rename", json={"label": "d", "name": "sea"})
        page.shows("#title", "sea · 6")
        page.reload()
        page.shows("#title", "sea · 6")
        for name, said in ((NAME, "Renamed sea to"), ("c", "Merged")):
            page.click("#rename")
            page.press(*("Space" if letter == " " else letter for letter in name), "Enter")
            page.shows("#toast", said)
            page.shows("#title", f"{name} · ")
            assert page.js("[...document.querySelectorAll('#list span')].every(s => s.scrollWidth <= s.clientWidth)")
        page.shows("#title", "c · 12")
        time.sleep(GLANCE)
        page.click(".pick")
        page.click("#other")
        page.shows("#title", "c · 11")
    assert sorted(stored(saved).values()) == ["a"] * 6 + ["b"] * 6 + ["c"] * 11


def test_from_nothing_with_dragged_files_and_then_a_lost_service(page, blank, tmp_path):
    blank.save(tmp_path / "r")
    files = sorted(write_classes(tmp_path / "mine", {"x": 200, "y": 201}, 12, noise=15).rglob("*.png"))
    (bad := tmp_path / "bad.png").write_bytes(b"no")
    picture(200, 77, noise=15).save(one := tmp_path / "one.png")
    with serving(tmp_path / "r") as url:
        page.goto(url)
        page.shows("#title", "Nothing to review")
        page.drag(files[:20])
        page.drag([*files[20:], bad])
        page.shows("#questions", "Not added: bad.png")
        counted(page, "0 confirmed, 24 left")
        page.until("document.querySelectorAll('#list .new').length", 2)
        page.drag([one])
        page.shows("#viewer-name", "one.png")
        page.press("Escape")
        page.drag(files[:2])
        page.shows("#toast", "2 images were here already")
        page.click("#search")
        page.press(*"ONE", "Enter")
        page.shows("#title", "Names with “ONE” · 1 image")
    page.shows("#problem", "does not answer")


def test_a_dragged_folder_adds_the_images_at_every_depth(page, blank, tmp_path):
    if not hasattr(page, "page"):
        pytest.skip("Only Chromium can be given a folder from outside its window.")
    blank.save(tmp_path / "r")
    folder = write_classes(tmp_path / "mine", {"x": 200, "y": 201}, 12, noise=15)
    picture(200, 77, noise=15).save(one := tmp_path / "one.png")
    picture(200, 78, noise=15).save(folder / ".hidden.png")
    with serving(tmp_path / "r") as url:
        page.goto(url)
        page.shows("#title", "Nothing to review")
        page.drag([folder, one])
        counted(page, "0 confirmed, 25 left")


def test_the_export_is_downloaded(page, url):
    if not hasattr(page, "page"):
        pytest.skip("Only Chromium's downloads can be watched.")
    page.press(*"=wren", "Enter")
    with page.page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file) if row["status"] == "confirmed"] == ["'=wren"] * 12


NGINX = """daemon off; pid {0}/pid; error_log {0}/log; events {{}}
http {{ access_log off; client_body_temp_path {0}; proxy_temp_path {0};
  server {{ listen 127.0.0.1:{1} ssl; ssl_certificate {0}/cert; ssl_certificate_key {0}/key;
    client_max_body_size 512m; location / {{ proxy_pass {2}; }} }} }}"""


def test_the_token_works_behind_nginx_with_tls_and_two_services_keep_their_cookies(page, saved, inbox, tmp_path):
    if not (nginx := shutil.which("nginx")):
        pytest.skip("needs nginx on PATH")
    files = "-keyout", tmp_path / "key", "-out", tmp_path / "cert"
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=127.0.0.1", *files], check=True
    )
    token, port = "a+long/secret+of=16", free_port()
    with serving(saved, inbox, token) as url, serving(saved, token="another-long-secret") as other:
        (tmp_path / "nginx.conf").write_text(NGINX.format(tmp_path, port, url))
        with subprocess.Popen([nginx, "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"]) as proxy:
            try:
                wait_for(lambda: listening(port))
                page.goto(f"https://127.0.0.1:{port}/?token=wrong")
                page.shows("h1", "needs its token")
                for address in (f"https://127.0.0.1:{port}/?token={token}", f"{other}/?token=another-long-secret"):
                    page.goto(address)
                    page.shows("#progress-text", "left")
                page.goto(f"https://127.0.0.1:{port}/")
                page.shows("#title", "New group")
                page.press(*"wren", "Enter")
                counted(page, "12 confirmed, 36 left")
            finally:
                proxy.terminate()


def test_a_review_starts_from_pasted_names_and_a_suggested_name_is_one_click(page, joined, tmp_path):
    inbox = write_classes(tmp_path / "inbox", {word: KINDS[word] for word in WORDS[:4]}, 12, noise=15)
    Recognizer.load(joined).save(tmp_path / "r")
    with serving(tmp_path / "r", inbox, vocabulary={"kite": "", "robin": ""}) as address:
        page.goto(address)
        page.shows("#title", "New group")
        page.click("#add-names")
        page.press(*"wren", "Enter", *"finch", "Enter", *"crow")
        page.click("#lister .primary")
        page.shows("#list", "wren")
        page.js("document.querySelector('#list button.known').click()")
        page.shows("#about", "A guess from its name alone")
        counted(page, "0 confirmed, 48 left")
        (card,) = wait_for(lambda: [card for card in settled(address)["cards"] if card["names"] == ["robin"]], 30)
        page.js(f"document.querySelector('#list button[value={card['key']}]').click()")
        page.shows("#suggested", "robin")
        page.click("#suggested button")
        page.press("Enter")
        counted(page, "12 confirmed, 36 left")
    assert set(stored(tmp_path / "r").values()) == {"robin"}


def test_an_inspection_has_a_summary_that_follows_the_reviewer_and_marks_its_good_class(page, blank, tmp_path):
    part = runpy.run_path(str(ROOT / "examples" / "make_parts.py"))["part"]
    blank.teach([part(seed)[0] for seed in range(6)], ["ok"] * 6, good="ok")
    blank.save(tmp_path / "plates")
    (tmp_path / "line").mkdir()
    for seed, defect in enumerate(["good"] * 3 + ["pit"] * 2, 50):
        part(seed, defect)[0].save(tmp_path / "line" / f"{seed}.png")
    with serving(tmp_path / "plates", tmp_path / "line") as address:
        page.goto(address)
        page.shows("#summary summary", "3 passed, 2 rejected")
        page.shows("#summary table", "of a new type\t2 (40.0%)")
        pits = [
            tile["id"]
            for name in ("53", "54")
            for tile in requests.get(f"{address}/review/search?name={name}.png").json()
        ]
        assert requests.post(f"{address}/review/label", json={"ids": pits, "label": "a pit"}).ok
        page.shows("#summary table", "a pit\t2 (40.0%)\nof a new type\t0 (0.0%)")
        page.click("#tab-classes")
        page.until("document.querySelector('#list').textContent", "Good partsok6Defectsa pit2")
