"""What the review's routes do when a reviewer, a file or a folder is not as they expect."""

import csv
import io
import os
import shutil

import pytest
import requests
from samples import encoded, pcoc, picture, serving, settled, wait_for, write_classes

from pipeline import Recognizer
from pipeline.images.decoding import content_hash
from pipeline.service import review
from pipeline.service.inbox import WatchedSource
from pipeline.sources.listing import list_images
from pipeline.sources.settings import FindingSettings


@pytest.fixture
def url(saved, inbox):
    with serving(saved, inbox) as address:
        yield address


def act(url, route, **body):
    return requests.post(f"{url}/actions/{route}", json=body)


def exported(url):
    response = requests.get(f"{url}/review/export.csv")
    response.raise_for_status()
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def labels(folder, ids):
    found = {example.id: example.label for example in Recognizer.load(folder).examples()}
    return [found.get(image) for image in ids]


def test_the_second_of_two_reviewers_is_asked_and_each_has_their_own_undo(url, saved):
    ids = settled(url)["cards"][0]["ids"][:4]
    assert act(url, "label", ids=ids[:2], label="wren", window="1", by="first").ok
    mine = {"ids": ids[1:], "label": "tit", "window": "2", "by": "second"}
    question = act(url, "label", **mine)
    assert question.status_code == 409 and labels(saved, ids) == ["wren", "wren", None, None]
    assert question.json()["detail"].startswith("first has meanwhile confirmed ") and ".png as wren" in question.text
    keep, overwrite = (choice["fields"] for choice in question.json()["choices"])
    assert act(url, "label", **mine | keep).ok and labels(saved, ids) == ["wren", "wren", "tit", "tit"]
    assert act(url, "label", **mine | overwrite).ok and labels(saved, ids) == ["wren", "tit", "tit", "tit"]
    told = requests.get(f"{url}/review?window=1").json()["overruled"]
    assert "second moved 1 image to tit" in told["text"] and [tile["id"] for tile in told["tiles"]] == ids[1:2]
    assert requests.get(f"{url}/review?window=1&told={told['number']}").json()["overruled"] is None
    assert act(url, "undo", window="1").json()["ids"] == ids[:2]
    assert labels(saved, ids) == [None, "tit", "tit", "tit"] and act(url, "redo", window="2").status_code == 400
    assert act(url, "undo", window="2").ok and labels(saved, ids) == [None, None, "tit", "tit"]
    assert act(url, "redo", window="1").ok and act(url, "redo", window="2").ok
    found = sorted((row["label"], row["confirmed_by"]) for row in exported(url) if row["status"] == "confirmed")
    assert found == [("tit", "second")] * 3 + [("wren", "first")]
    assert requests.post(f"{url}/review/label", json={"ids": ids, "label": "a"}).status_code == 409


@pytest.mark.parametrize("first, second", ["12", "21"])
def test_two_who_agree_under_one_name_each_undo_only_their_own(url, saved, first, second):
    ids = settled(url)["cards"][0]["ids"]
    for window in "12":
        assert act(url, "label", ids=ids[1:], dropped=ids[:1], label="wren", window=window, by="lab").ok
    for route, window, label in [
        ("undo", first, "wren"),
        ("undo", second, None),
        ("redo", first, "wren"),
        ("redo", second, "wren"),
        ("undo", first, "wren"),
    ]:
        assert act(url, route, window=window).ok
        assert set(labels(saved, ids[1:])) == {label}
        assert Recognizer.load(saved).knowledge.rejected(ids[0]) == {label} - {None}
    recognizer = Recognizer.load(saved)
    assert all(map(recognizer.thumbnail, recognizer.examples("wren")))


def test_undoing_a_move_on_the_page_gives_back_the_image_as_it_was_taught(url, saved):
    before = Recognizer.load(saved).examples("a")[0]
    assert act(url, "label", ids=[before.id], was={before.id: before.class_id}, label="b", window="1", by="x").ok
    assert Recognizer.load(saved).find(before.id)[0].confirmed_by == "x" and act(url, "undo", window="1").ok
    assert Recognizer.load(saved).find(before.id)[0].record() == before.record()


def test_clicking_out_what_another_has_confirmed_is_a_question(url, saved):
    ids = settled(url)["cards"][0]["ids"]
    assert act(url, "label", ids=ids, label="wren", window="1", by="first").ok
    mine = {"ids": ids[2:], "dropped": ids[:2], "label": "wren", "window": "2"}
    question = act(url, "label", **mine).json()
    assert question["detail"].endswith("as wren. You clicked them out.")
    leave, take_out = (choice["fields"] for choice in question["choices"])
    assert act(url, "label", **mine | leave).ok and labels(saved, ids[:2]) == ["wren", "wren"]
    assert act(url, "label", **mine | take_out).ok and labels(saved, ids[:3]) == [None, None, "wren"]
    assert len(requests.get(f"{url}/review?window=1").json()["overruled"]["tiles"]) == 2
    assert act(url, "undo", window="2").ok and labels(saved, ids[:2]) == ["wren", "wren"]


def test_checks_and_classes_share_their_names_and_the_question_about_spelling(url):
    state = settled(url)
    ids = state["cards"][0]["ids"]
    assert act(url, "rename", of=state["classes"][0]["id"], old="a", label="copepod").ok
    assert act(url, "check", ids=ids[:1], label="radiolarian", exact=True).ok
    for route in ("check", "label"):
        for typed, meant in {"Copepod": "copepod", "copepd": "copepod", "radiolairan": "radiolarian"}.items():
            question = act(url, route, ids=ids[1:2], label=typed)
            assert question.status_code == 409 and question.json()["choices"][0]["fields"] == {"label": meant}
    assert "There is no class 'krill'" in act(url, "check", ids=ids[1:2], label="krill").json()["detail"]
    for image, answer in zip(ids[1:], ["radiolarian", "New", "Can't tell"], strict=False):
        assert act(url, "check", ids=[image], label=answer).ok
    rows = sorted((row["status"], row["label"]) for row in exported(url) if row["status"] in ("checked", "open"))
    assert rows == [("checked", ""), ("checked", "radiolarian"), ("checked", "radiolarian"), ("open", "")]


def test_a_search_gives_all_its_hits_and_finds_folders(saved, tmp_path):
    inbox = write_classes(tmp_path / "inbox", {"North Cape": 100, "south": 101}, 142, start=20, noise=15)
    with serving(saved, inbox) as url:
        settled(url)
        hits = {
            text: len(requests.get(f"{url}/review/search", {"name": text}).json())
            for text in (".png", "north c", "inbox")
        }
    assert hits == {".png": 284 + 24, "north c": 142, "inbox": 0}


def test_a_class_that_was_renamed_or_is_spelled_otherwise_is_asked_about(url, saved):
    state = settled(url)
    ids, of = (
        next(card["ids"] for card in state["cards"] if card["key"].endswith(state["classes"][0]["id"])),
        state["classes"][0]["id"],
    )
    assert act(url, "label", ids=ids[:1], dropped=ids[1:9], label="a").ok
    assert act(url, "rename", of=of, old="a", label="wren").ok
    for route, body, words in [
        ("label", {"ids": ids[9:], "label": "a", "class_id": of}, "is now 'wren'"),
        ("label", {"ids": ids[9:], "label": "Wren"}, "a class 'wren' already"),
        ("rename", {"of": of, "old": "a", "label": "tit"}, "is now 'wren'"),
        ("rename", {"of": of, "old": "wren", "label": "b"}, "a class 'b' already"),
    ]:
        response = act(url, route, **body)
        assert response.status_code == 409 and words in response.json()["detail"]
    offered = [
        i for card in settled(url)["cards"] if card["label"] == "wren" and card["kind"] != "new" for i in card["ids"]
    ]
    assert sorted(offered) == sorted(ids[9:]) and Recognizer.load(saved).labels == ["wren", *"bcd"]


def test_a_file_that_has_gone_or_changed_is_set_aside_alone(url, saved, inbox):
    ids = [tile["id"] for tile in (settled(url) and requests.get(f"{url}/review/search?name=20.PNG").json())]
    (inbox / "1" / "20.png").unlink()
    picture(7, 7).save(inbox / "2" / "20.png")
    assert requests.get(f"{url}/images/{ids[1]}.jpg").status_code == 404
    assert act(url, "label", ids=ids, label="x").json()["note"].endswith("gone or changed: 20.png, 20.png.")
    assert labels(saved, ids) == [None, None, "x", "x"]


def test_an_export_is_whole_or_says_why_not_and_teaches_only_what_was_confirmed(url, saved, inbox, trained, tmp_path):
    assert len(rows := exported(url)) == 48 and {row["status"] for row in rows} == {"predicted", "new"}
    first, second = settled(url)["cards"][:2]
    act(url, "skip", ids=first["ids"])
    assert {row["group"] for row in exported(url)} == {"", str(second["number"])} and settled(url)["cards"][0] == second
    act(url, "label", ids=second["ids"][:2], label="wren")
    (tmp_path / "review.csv").write_bytes(requests.get(f"{url}/review/export.csv").content)
    pcoc("teach", trained, tmp_path / "review.csv", "--out", tmp_path / "again")
    assert [example.label for example in Recognizer.load(tmp_path / "again").examples()] == ["wren"] * 2
    inbox.rename(tmp_path / "unplugged")
    inbox.mkdir()
    response = requests.get(f"{url}/review/export.csv")
    assert response.status_code == 503 and "Is its disk connected?" in response.json()["detail"]


def test_two_images_that_were_dropped_from_a_group_do_not_come_next(url):
    first, second = settled(url)["cards"][:2]
    act(url, "label", ids=first["ids"][2:], dropped=first["ids"][:2], label="wren")
    assert requests.get(f"{url}/review").json()["cards"][0]["key"] == second["key"] == settled(url)["cards"][0]["key"]


def test_it_predicts_from_memory_when_its_folder_has_moved_and_says_so(url, saved, tmp_path):
    ids = settled(url)["cards"][0]["ids"]
    saved.rename(tmp_path / "elsewhere")
    assert (
        requests.post(f"{url}/predict", files={"images": encoded(picture(101, 50, noise=10))}).json()[0]["label"] == "b"
    )
    assert requests.get(f"{url}/health").json() == {"status": "degraded"}
    assert "moved or deleted" in act(url, "label", ids=ids, label="x").json()["detail"] and not saved.exists()
    (tmp_path / "elsewhere").rename(saved)
    assert requests.get(f"{url}/health").json() == {"status": "ok"}


def test_dropped_photos_are_answered_at_once_found_and_taken_back(url, saved, inbox):
    settled(url)
    files = [
        ("images", ("mine.png", encoded(picture(101, 70, noise=10)))),
        ("images", (inbox / "1" / "20.png").read_bytes()),
    ]
    new, old = requests.post(f"{url}/actions/drop", files=files).json()
    assert (new["duplicate"], old["duplicate"]) == (False, True)
    assert requests.get(f"{url}/images/{new['id']}").json()["top"][0]["label"] == "b"
    assert [tile["name"] for tile in requests.get(f"{url}/review/images?card=dropped").json()] == ["mine.png"]
    assert act(url, "take-back", ids=[new["id"], old["id"]]).ok
    assert settled(url)["counts"]["left"] == 48 and not list((saved / "dropped").iterdir())
    for way, names in (("undo", ["mine.png"]), ("redo", [])):
        assert act(url, way).json()["undone"] == "took back 1 image"
        assert [tile["name"] for tile in requests.get(f"{url}/review/images?card=dropped").json()] == names


def test_splitting_and_more_like_this(url):
    first, second = (card["ids"] for card in settled(url)["cards"][:2])
    assert requests.post(f"{url}/review/split", json={"ids": first + second[:5]}).json() == [first, second[:5]]
    assert {tile["id"] for tile in requests.get(f"{url}/review/like/{second[3]}").json()[:12]} == set(second)


def test_a_suspect_is_judged_without_itself_and_can_be_kept(url, saved):
    wrong = requests.get(f"{url}/examples?label=a").json()[0]["id"]
    requests.post(f"{url}/examples/relabel", json={"ids": [wrong], "label": "b"})
    found = requests.get(f"{url}/images/{wrong}").json()
    assert (found["taught_as"], found["top"][0]["label"]) == ("b", "a") and found["top"][0]["probability"] > 0.9
    recognizer = Recognizer.load(saved)
    embedded = recognizer.remove(wrong)[0].embedded
    without = [
        (near.example.id, pytest.approx(near.similarity)) for near in recognizer.predictor().similar([embedded], 6)[0]
    ]
    assert [(near["id"], near["similarity"]) for near in found["similar"]] == without
    assert len(requests.get(f"{url}/audit").json()["suspects"]) == 1
    assert act(url, "check", ids=[wrong], label="b").ok and not requests.get(f"{url}/audit").json()["suspects"]


def test_the_check_queue_estimates_accuracy_teaches_nothing_and_gives_counts_their_intervals(saved, inbox):
    with serving(saved, inbox, draw=10) as url:
        drawn = settled(url)["check"]["ids"]
        assert len(drawn) == 40 and settled(url)["accuracy"] is None
        for name, folder in {"a": "1", "d": "2", "wren": "3", "tit": "4"}.items():  # The model takes the second for b.
            own = {content_hash(file.read_bytes()) for file in (inbox / folder).iterdir()}
            assert act(url, "check", ids=[image for image in drawn if image in own], label=name, exact=True).ok
        state = settled(url)
    assert (state["accuracy"]["right"], state["accuracy"]["checked"], state["check"]["size"]) == (30, 40, 0)
    recognizer = Recognizer.load(saved)
    found = {(row.sample, row.label): row for row in recognizer.count(inbox)}
    assert recognizer.labels == list("abcd") and found["3", "new"].seen == found["2", "d"].checks == 10
    assert found["2", "d"].low <= 12 <= found["2", "d"].high


def test_the_check_queue_takes_cannot_tell_and_asks_again_what_was_new_before_a_class_was_named(saved, inbox):
    with serving(saved, inbox, draw=10) as url:
        drawn, ids = settled(url)["check"]["ids"], {}
        for name, folder in {"a": "1", "b": "2", "new": "3", "?": "4"}.items():
            ids[name] = {content_hash(file.read_bytes()) for file in (inbox / folder).iterdir()}
            assert act(url, "check", ids=list(ids[name] & {*drawn}), label=name).ok
        state = settled(url)
        assert (state["accuracy"]["right"], state["accuracy"]["high"], state["check"]["size"]) == (
            30,
            pytest.approx(1),
            0,
        )
        assert act(url, "label", ids=list(ids["new"] - {*drawn}), label="wren").ok
        again = settled(url)["check"]["ids"]
        assert set(again) == ids["new"] & {*drawn} and act(url, "check", ids=again, label="wren").ok
        assert settled(url)["check"]["size"] == 0


def test_the_page_is_told_of_a_sample_that_is_unlike_the_taught_images(saved, inbox):
    write_classes(inbox, {"night": 100}, 24, start=50, noise=110)
    with serving(saved, inbox) as url:
        assert "the images of night (" in wait_for(lambda: settled(url)["shift"])


def test_in_a_large_inbox_an_action_reaches_its_neighbours_at_once(saved, inbox, monkeypatch):
    monkeypatch.setattr(review, "QUICK", 16)
    with serving(saved, inbox) as url:
        exported(url)
        monkeypatch.setattr(review, "IDLE_SECONDS", 1000)
        ids = settled(url)["cards"][0]["ids"]
        act(url, "label", ids=ids[:6], label="wren")
        assert [
            sorted(card["ids"]) for card in settled(url)["cards"] if card["label"] == "wren" and card["kind"] == "known"
        ] == [sorted(ids[6:])]


def test_links_are_followed_only_on_request(saved, inbox, tmp_path):
    shutil.copytree(inbox, tmp_path / "links", copy_function=os.symlink)
    for follow in (False, True):
        with serving(saved, WatchedSource(tmp_path / "links", FindingSettings(), follow)) as url:
            assert settled(url)["counts"]["left"] == 48 * follow


def test_marks_of_format_1_find_their_images_again(saved, inbox):
    recognizer = Recognizer.load(saved)
    recognizer.mark("skipped", {found.hash: None for _, found in recognizer.embed(list_images([str(inbox / "3")]))})
    recognizer.save()
    with serving(saved, inbox) as url:
        assert wait_for(lambda: settled(url)["counts"]["skipped"]) == 12
