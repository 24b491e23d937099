"""The HTTP service, on a server of the test's own."""

import csv
import http.client
import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from samples import (
    encoded,
    free_port,
    launch,
    listening,
    pcoc,
    picture,
    server,
    serving,
    settled,
    wait_for,
    write_classes,
    written,
)

from pipeline import PcocError, Recognizer


def upload(url, *images, **fields):
    files = [
        ("images", (f"{n}.png", image if isinstance(image, bytes) else encoded(image)))
        for n, image in enumerate(images)
    ]
    return requests.post(url, files=files, data=fields, timeout=60)


def classes(url):
    return {entry["label"]: entry["images"] for entry in requests.get(f"{url}/classes").json()}


@pytest.fixture
def url(saved):
    with serving(saved) as address:
        yield address


def test_predict_answers_in_order_as_the_recogniser_does_and_a_bad_image_gets_its_own_error(url, saved):
    images = [picture(101, 50, noise=10), picture(200, 0)]
    first, bad, last = upload(f"{url}/predict", images[0], b"no", images[1]).json()
    assert bad == {"path": "1.png", "error": "not an image in a known format"}
    for answer, expected in zip((first, last), Recognizer.load(saved).predict(images), strict=True):
        assert (answer["label"], answer["nearest"]) == (expected.label, expected.nearest)
        assert answer["p_novel"] == pytest.approx(expected.p_novel, abs=1e-5)
    assert (first["label"], last["label"]) == ("b", None)
    assert {"/predict", "/teach", "/classes", "/health"} <= set(requests.get(f"{url}/openapi.json").json()["paths"])


def test_teaching_and_corrections(url, saved):
    lesson = upload(f"{url}/teach", picture(200, 0), b"", picture(200, 1), label="x/<b>").json()
    assert lesson["taught"] == 2 and "error" in lesson["images"][1]
    assert upload(f"{url}/predict", picture(200, 2, noise=10)).json()[0]["label"] == "x/<b>"
    ids = [entry["id"] for entry in requests.get(f"{url}/examples", {"label": "a"}).json()]
    for route, body in {
        "examples/relabel": {"ids": ids[:1], "label": "b"},
        "examples/remove": {"ids": ids[1:2]},
        "classes/rename": {"label": "x/<b>", "name": "wren"},
        "classes/merge": {"labels": ["c", "d"], "into": "c"},
    }.items():
        assert requests.post(f"{url}/{route}", json=body).ok
    assert classes(url) == {"a": 4, "b": 7, "c": 12, "wren": 2}
    assert requests.get(f"{url}/audit").json()["suspects"][0]["id"] == ids[0]
    assert sorted(Recognizer.load(saved).labels) == ["a", "b", "c", "wren"]
    for _ in range(4):
        assert requests.post(f"{url}/actions/undo").ok
    assert classes(url) == {**dict.fromkeys("abcd", 6), "x/<b>": 2}
    assert requests.get(f"{url}/images/{ids[1]}.jpg").content.startswith(b"\xff\xd8")


def test_bad_requests_are_refused_by_name_and_change_nothing(url):
    before = classes(url)
    for response, status, words in [
        (upload(f"{url}/predict", picture(0, 0), treshold="1"), 422, "treshold"),
        (upload(f"{url}/predict?top=3", picture(0, 0)), 422, "top"),
        (upload(f"{url}/teach", picture(0, 0)), 422, "label"),
        (upload(f"{url}/teach", picture(0, 0), label="  "), 422, "label"),
        (upload(f"{url}/predict", *[b"x"] * 501), 422, "at most 500"),
        (requests.post(f"{url}/classes/rename", json={"label": "a", "name": "b"}), 400, "merge"),
        (requests.post(f"{url}/classes/forget", json={"label": "a", "force": 1}), 422, "force"),
        (requests.post(f"{url}/examples/remove", json={"ids": ["0" * 32]}), 400, "No taught image"),
        (requests.post(f"{url}/actions/skip", data=(bytes(2**20) for _ in range(9))), 413, "8 MiB"),
    ]:
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert classes(url) == before


def test_too_large_an_upload_is_refused_before_it_is_sent(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=10)
    connection.request("POST", "/predict", headers={"Content-Length": 2**30, "Content-Type": "multipart/form-data"})
    assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://other.test"}, {"Origin": "null"}, {"Host": "other.test"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_another_sites_page_cannot_use_it(url, headers):
    assert requests.post(f"{url}/classes/forget", json={"label": "a"}, headers=headers).status_code == 403
    assert requests.get(f"{url}/classes", headers=headers).status_code == 403
    assert len(requests.get(f"{url}/classes", headers={"Origin": url}).json()) == 4


def test_another_address_needs_a_token_and_then_every_request_does(saved, monkeypatch):
    monkeypatch.delenv("PCOC_TOKEN", raising=False)
    with pytest.raises(PcocError, match="PCOC_TOKEN"):
        pcoc("serve", saved, "--host", "0.0.0.0")
    with serving(saved, token="a-long-enough-secret") as url, requests.Session() as visitor:
        assert [visitor.get(f"{url}/{path}").status_code for path in ("classes", "?token=wrong", "health")] == [
            401,
            401,
            200,
        ]
        assert requests.get(f"{url}/classes", headers={"Authorization": "Bearer a-long-enough-secret"}).ok
        assert visitor.get(f"{url}/?token=a-long-enough-secret").url == f"{url}/" and visitor.get(f"{url}/classes").ok


def test_no_file_outside_the_inbox_is_served_or_written(saved, inbox, tmp_path):
    picture(9, 0).save(tmp_path / "private.png")
    (inbox / "link.png").symlink_to(tmp_path / "private.png")
    with serving(saved, inbox) as url:
        state = settled(url)
        assert state["counts"]["left"] == 48 and state["unreadable"] == ["link.png: a link that leads out of the inbox"]
        assert requests.get(f"{url}/page/..%2Fapp.py").status_code == 404
        requests.post(f"{url}/actions/drop", files=[("images", ("../../../dropped.png", encoded(picture(8, 0))))])
        wait_for(lambda: settled(url)["counts"]["left"] == 49)
    assert [path.parents[1] for path in tmp_path.rglob("*dropped.png")] == [saved / "dropped"]


def test_a_review_goes_on_after_a_restart_and_is_exported(saved, inbox):
    before = {path: written(path) for path in inbox.rglob("*")}
    with serving(saved, inbox) as url:
        cards = settled(url)["cards"]
        assert [(card["kind"], card["size"]) for card in cards] == [("new", 12)] * 2 + [("known", 12)] * 2
        known = next(card["ids"] for card in cards if (card["kind"], card["label"]) == ("known", "a"))
        requests.post(f"{url}/review/label", json={"ids": cards[0]["ids"][:4], "label": "=wren"})
        requests.post(f"{url}/review/label", json={"ids": known[1:], "label": "a", "dropped": known[:1]})
        requests.post(f"{url}/actions/skip", json={"ids": cards[1]["ids"]})
        state = settled(url)
        offered = {card["label"]: card["ids"] for card in state["cards"] if card["kind"] == "known"}
        assert set(cards[0]["ids"][4:]) <= set(offered["=wren"]) and "a" not in offered
    with serving(saved, inbox) as url:
        counts = {"confirmed": 15, "skipped": 12, "left": 21, "accepted": 0, "checked": 0}
        assert settled(url)["counts"] == state["counts"] == counts
        rows = list(csv.DictReader(io.StringIO(requests.get(f"{url}/review/export.csv").content.decode("utf-8-sig"))))
    found = [(row["label"], row["status"]) for row in rows]
    expected = {("'=wren", "confirmed"): 4, ("'=wren", "predicted"): 8, ("a", "confirmed"): 11, ("", "skipped"): 12}
    assert {key: found.count(key) for key in expected} == expected and len(rows) == 48
    assert before == {path: written(path) for path in inbox.rglob("*")}


def test_clients_and_a_teach_command_beside_them_lose_nothing(url, saved, tmp_path):
    def client(kind):
        for n in range(3):
            assert upload(f"{url}/teach", picture(300 + kind, n), label=str(kind)).json()["taught"] == 1
            assert upload(f"{url}/predict", picture(100, 0, noise=15)).json()[0]["nearest"] == "a"

    with ThreadPoolExecutor(4) as pool:
        running = pool.map(client, range(4))
        pcoc("teach", saved, write_classes(tmp_path / "beside", {"beside": 400}, 2))
        list(running)
    assert classes(url) == {**dict.fromkeys("abcd", 6), **dict.fromkeys("0123", 3), "beside": 2}
    assert len(Recognizer.load(saved).examples()) == 38


@pytest.mark.processes
def test_what_was_acknowledged_survives_a_kill(trained, tmp_path):
    port = free_port()
    process = launch("serve", tmp_path / "r", "--model", trained, "--port", port)
    try:
        wait_for(lambda: listening(port) or process.poll() is not None)
        for n in range(5):
            assert upload(f"http://127.0.0.1:{port}/teach", picture(n, 0), label=str(n)).ok
    finally:
        process.kill()
        process.communicate()
    assert Recognizer.load(tmp_path / "r").labels == list("01234")


def test_the_service_imports_neither_ray_nor_mlflow():
    script = "import sys, pipeline.commands.serve; assert not {'ray', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.processes
def test_serve_follows_links_with_the_flag(saved, inbox, tmp_path):
    shutil.copytree(inbox, tmp_path / "links", copy_function=os.symlink)
    port = free_port()
    command = ["serve", saved, "--inbox", tmp_path / "links", "--follow-links", "--port", port]
    with server([sys.executable, "-m", "pipeline", *command], port):
        assert settled(f"http://127.0.0.1:{port}")["counts"]["left"] == 48
