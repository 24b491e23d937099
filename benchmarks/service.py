"""The service under load: actions on an inbox of 20,000 embedded images, and eight clients at once.

With --first-card N, it measures only the start, on an inbox of so many.
"""

import argparse
import io
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.client import Client, served
from benchmarks.generated import long_tail, taught_on_tiles, tiles
from benchmarks.harness import seconds
from pipeline import Recognizer
from pipeline.console import say, table

IMAGES = 20_000
ACTIONS = 20
_WATCH_FRAMES = """
window.gaps = [];
const frame = (before) => requestAnimationFrame((now) => { if (before) gaps.push(now - before); frame(now); });
frame();
"""


def _show(times: dict[str, list[float]]) -> None:
    rows = [[name, *(f"{q:.3f}" for q in np.quantile(found, [0.5, 0.95, 1]))] for name, found in times.items()]
    table(["seconds", "median", "95%", "most"], rows)


def actions(client: Client) -> None:
    """Half a second apart, so that most meet a refresh of the suggestions."""
    times: dict[str, list[float]] = {"label a card": [], "undo": [], "list the cards": [], "open an image": []}
    client.settled()
    for number in range(ACTIONS):
        times["list the cards"].append(seconds(partial(client.call, "/review"), 1))
        ids = client.call("/review")["cards"][0]["ids"]
        times["open an image"].append(seconds(partial(client.call, f"/images/{ids[0]}"), 1))
        label = partial(client.call, "/review/label", json={"ids": ids, "label": f"named {number}"})
        times["label a card"].append(seconds(label, 1))
        if number % 4 == 3:
            times["undo"].append(seconds(partial(client.call, "/actions/undo", data=b""), 1))
        time.sleep(0.5)
    later = []
    for number in range(5):
        client.call("/review/label", json={"ids": client.settled()["cards"][0]["ids"], "label": f"later {number}"})
        later.append(seconds(client.settled, 1))
    _show(times | {"new suggestions, in the background": later})


def in_the_browser(client: Client) -> None:
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(client.url)
        page.wait_for_selector(".pick")
        page.evaluate(_WATCH_FRAMES)
        times = []
        for number in range(ACTIONS):
            first = page.locator(".pick").first.get_attribute("value")
            began = time.perf_counter()
            page.fill("#name", f"typed {number}")
            page.keyboard.press("Enter")
            page.wait_for_selector(f'.pick[value="{first}"]', state="detached")
            times.append(time.perf_counter() - began)
            page.wait_for_timeout(500)
        _show({"from a name to the next card": times, "between frames": [gap / 1000 for gap in page.evaluate("gaps")]})


def _work(client: Client, number: int) -> tuple[int, set[str]]:
    """Predicts and teaches for a minute. Returns the number of calls, and the ids that were acknowledged."""
    end = time.monotonic() + 60
    taught = set()
    for turn in itertools.count():
        if time.monotonic() > end:
            break
        tiles([number], 1000 + 8 * turn + number)[0].save(file := io.BytesIO(), "PNG")
        upload = [("images", ("image.png", file.getvalue()))]
        if turn % 4:
            client.call("/predict", files=upload)
        else:
            taught.add(client.call("/teach", files=upload, data={"label": f"client {number}"})["images"][0]["id"])
    return turn, taught


def start(client: Client, began: float) -> None:
    def wait(done: Callable[[dict[str, Any]], object]) -> float:
        while not done(client.call("/review")):
            memory.append(max(child.memory_info().rss for child in psutil.Process().children()))
            time.sleep(1)
        return time.monotonic() - began

    memory = [0]
    first = wait(lambda state: state["cards"])
    whole = wait(lambda state: not (state["embedding"] or state["refreshing"]))
    say(f"The first card came after {first:.0f} s, and all was read after {whole:.0f} s.")
    say(f"That took {max(memory) / 2**30:.1f} GiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first-card", type=int)
    size = parser.parse_args().first_card
    recognizer = taught_on_tiles()
    with tempfile.TemporaryDirectory() as scratch:
        inbox = Path(scratch, "inbox")
        inbox.mkdir()
        for i, image in enumerate(tiles(long_tail(size or IMAGES), 2)):
            image.save(inbox / f"{i}.png")
        shared = Path(scratch, "shared")
        recognizer.save(shared)
        began = time.monotonic()
        with served(shutil.copytree(shared, Path(scratch, "review")), "--inbox", inbox) as client:
            if size:
                return start(client, began)
            actions(client)
            in_the_browser(client)
        with served(shared) as client, ThreadPoolExecutor(8) as pool:
            calls, taught = zip(*pool.map(partial(_work, client), range(8)), strict=True)
        acknowledged = set().union(*taught)
        lost = acknowledged - {example.id for example in Recognizer.load(shared).examples()}
    say(f"Eight clients made {sum(calls):,} calls in a minute with no error, and taught {len(acknowledged):,} images.")
    say(f"After kill -9, {len(lost)} of those are missing.")


if __name__ == "__main__":
    main()
