"""The review page, in Chromium and in Firefox."""

import csv
import runpy
import shutil
import subprocess
import time
from contextlib import ExitStack
from itertools import chain

import browsers
import numpy as np
import pytest
import requests
from captions import KINDS, WORDS
from samples import ROOT, free_port, listening, picture, serving, settled, wait_for, write_classes

from pipeline import Recognizer

pytestmark = pytest.mark.processes
NAME = "<img src=x onerror=alert(1)> a very long name of a class that must be shown whole"
PICKS = "[...document.querySelectorAll('.pick{}')].map(pick => pick.value)"
SHOWN, SELECTED = PICKS.format(""), PICKS.format("[aria-checked=true]")
GLANCE = 0.4  # Seconds, until the page takes a card to have been seen.
# No driver can promise how soon one key follows another, so the second is dated a tenth of a second after the first.
NEXT_KEY_BUT_ONE_IS_EARLY = """addEventListener("keydown", () => {
  const [value, once] = [performance.now() + 100, {capture: true, once: true}];
  const date = (event) => Object.defineProperty(event, "timeStamp", {value});
  addEventListener("keydown", date, once);
}, {once: true})"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def opener(request, tmp_path_factory):
    with (
        browsers.firefox(tmp_path_factory.mktemp("profile"))
        if request.param == "firefox"
        else browsers.chromium() as found
    ):
        yield found


@pytest.fixture
def page(opener):
    with opener() as window:
        yield window
        assert not window.faults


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
    assert (page.js(SELECTED), page.js("document.getElementById('name').value")) == (ids[2:], "tit")
    page.press("Alt+r")
    counted(page, "12 confirmed, 36 left")
    page.click("#undo")
    counted(page, "2 confirmed, 46 left")
    page.press("s", "Enter")
    counted(page, "12 confirmed, 36 left")
    assert [stored(saved)[image] for image in ids] == ["wren"] * 2 + ["tits"] * 10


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


def test_the_second_window_is_told_and_chooses(opener, page, url, saved):
    ids = page.js(SHOWN)
    with opener() as other:
        other.goto(url)
        other.shows("#title", "New group")
        page.click("#by")
        page.press(*"first", "Enter", *"wren", "Enter")
        counted(page, "12 confirmed, 36 left")
        other.press(*"tit", "Enter")
        other.shows("#questions", "first has meanwhile confirmed")
        assert stored(saved)[ids[0]] == "wren"
        other.click("#questions button")
        wait_for(lambda: stored(saved)[ids[0]] == "tit")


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


def test_a_random_walk_in_two_windows_stores_exactly_what_the_actions_gave(opener, saved, tmp_path):
    inbox = write_classes(
        tmp_path / "inbox", {str(k): k for k in (100, 101, 200, 201, 202, 203)}, 10, start=20, noise=15
    )
    rng, port, expected, done = np.random.default_rng(3), free_port(), stored(saved), []
    with ExitStack() as service, opener() as first, opener() as second:
        url, histories = service.enter_context(serving(saved, inbox, port=port)), {first: ([], []), second: ([], [])}

        def rest(page):
            page.until("/^[^.]*left[^.]*$/.test(document.getElementById('progress-text').innerText)")
            page.until("document.getElementById('problem').hidden")
            time.sleep(GLANCE)

        for page in histories:
            page.goto(url)
        for turn in range(45):
            page, moves = (
                [first, second][rng.integers(2)],
                ["click", "entry", "name", "name", "name", "undo", "redo", "reload"],
            )
            (undo, redo), move = histories[page], "restart" if turn == 25 else rng.choice(moves)
            rest(page)
            picks, chosen = page.js(PICKS.format(":enabled")), page.js(SELECTED)
            if move == "click" and picks:
                page.click(".pick:enabled", int(rng.integers(len(picks))), bool(rng.integers(2)))
            elif move == "entry":
                page.press(rng.choice(["Alt+j", "Alt+k"]))
            elif (
                move == "name"
                and chosen
                and not page.js("document.getElementById('title').innerText").startswith("Check")
            ):
                page.press(*f"n{turn}", "Enter")
                name = f"n{turn}"
                rest(page)
                asked, agreed = any(image in expected for image in chosen), bool(rng.integers(2))
                assert bool(page.js("document.getElementById('questions').innerText")) == asked
                if asked:
                    page.click(
                        "#questions button",
                        page.js("document.querySelectorAll('#questions button').length") - 1 - agreed,
                    )
                if agreed or not asked:
                    undo.append((turn, {image: (name, expected.get(image)) for image in chosen}))
                    expected |= dict.fromkeys(chosen, name)
                    redo.clear()
                    done.append("overwrite" if asked else move)
            elif move in ("undo", "redo") and (source := undo if move == "undo" else redo):
                page.press(f"Alt+{move[0]}")
                rest(page)
                number, step = source[-1]
                overtaken = any(expected.get(image) != now for image, (now, _) in step.items())
                refused = "cannot be undone" in page.js("document.getElementById('questions').innerText")
                others = [n for window in histories if window is not page for n, _ in chain(*histories[window])]
                assert overtaken <= refused <= any(n > number for n in others)  # A dropped image is an obstacle too.
                if refused:
                    page.click(
                        "#questions button", page.js("document.querySelectorAll('#questions button').length") - 1
                    )
                else:
                    source.pop()
                    (redo if move == "undo" else undo).append((turn, {i: pair[::-1] for i, pair in step.items()}))
                    expected = {k: v for k, v in (expected | {i: then for i, (_, then) in step.items()}).items() if v}
                page.js("document.getElementById('name').select()")
                page.press("Backspace")
                done.append(move)
            elif move == "reload":
                page.reload()
            elif move == "restart":
                service.close()
                service.enter_context(serving(saved, inbox, port=port))
                for window, (steps, _) in histories.items():
                    window.until(f"document.getElementById('undo').disabled === {str(not steps).lower()}")
            rest(page)
            assert stored(saved) == expected, (turn, move)
    assert {"name", "undo", "overwrite"} <= set(done), done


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
        page.shows("#subtitle", "A guess from its name alone")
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
