"""Chromium and Firefox behind the same few calls. Keys and clicks are the browser's own input, not page events."""

import base64
import os
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest
from samples import browser, free_port, listening, wait_for

PICKS = "[...document.querySelectorAll('.pick{}')].map(pick => pick.value)"
SHOWN = PICKS.format("")
SELECTED = PICKS.format("[aria-checked=true]")


class Window:
    def text(self, selector):
        return self.js(f"document.querySelector({selector!r})?.innerText ?? ''")

    def until(self, expression, expected=True):
        try:
            wait_for(lambda: self.js(expression) == expected, 20, pause=0.03)
        except (AssertionError, TimeoutError):
            assert self.js(expression) == expected, f"{expression}\n{self.js('document.body.innerText')}"

    def shows(self, selector, text):
        self.until(f"document.querySelector({selector!r})?.innerText.includes({text!r}) ?? false")

    def press(self, *keys):
        for key in keys:
            self._press(key)

    def type(self, text):
        self.press(*text)


class ChromiumWindow(Window):
    def __init__(self, page):
        self.page, self.faults = page, []
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda dialog: self.faults.append(dialog))
        page.on("request", lambda asked: "//127.0.0.1:" in asked.url or self.faults.append(asked))
        self.goto, self.js, self.reload, self._press = page.goto, page.evaluate, page.reload, page.keyboard.press

    def click(self, selector, nth=0, shift=False):
        self.page.locator(selector).nth(nth).click(modifiers=["Shift"] * shift)

    def drag(self, files):
        session, data = self.page.context.new_cdp_session(self.page), {"items": [], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send(
                "Input.dispatchDragEvent",
                {"type": kind, "x": 600, "y": 300, "data": data | {"files": list(map(str, files))}},
            )


class FirefoxWindow(Window):
    faults = ()

    def __init__(self, client):
        self._client, self.handle = client, client.open("window", focus=True)["handle"]

    @property
    def client(self):
        if self._client.window != self.handle:
            self._client.switch_to_window(self.handle)
        return self._client

    def goto(self, url):
        self.client.navigate(url)

    def reload(self):
        self.client.refresh()

    def js(self, expression):
        return self.client.execute_script(f"return {expression}", sandbox=None)

    def _press(self, chord):
        from marionette_driver.keys import Keys

        names = {
            "Enter": Keys.RETURN,
            "Backspace": Keys.BACK_SPACE,
            "ArrowRight": Keys.ARROW_RIGHT,
            "ArrowLeft": Keys.ARROW_LEFT,
            "ArrowUp": Keys.ARROW_UP,
        }
        keys = [names.get(key) or (getattr(Keys, key.upper()) if len(key) > 1 else key) for key in chord.split("+")]
        sequence = self.client.actions.sequence("key", "keyboard")
        for key in keys:
            sequence.key_down(key)
        for key in keys[::-1]:
            sequence.key_up(key)
        sequence.perform()

    def click(self, selector, nth=0, shift=False):
        from marionette_driver.keys import Keys

        self.until(f"document.querySelectorAll({selector!r}).length > {nth}")
        target, actions = self.js(f"document.querySelectorAll({selector!r})[{nth}]"), self.client.actions
        self.js(f"document.querySelectorAll({selector!r})[{nth}].scrollIntoView({{block: 'nearest'}})")
        if shift:
            actions.sequence("key", "keyboard").key_down(Keys.SHIFT).perform()
        actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).click(element=target).perform()
        actions.release()

    def drag(self, files):
        """Firefox has no way to drag from outside its window, so this is the event that such a drag ends in."""
        script = """const data = new DataTransfer();
        for (const [name, text] of arguments[0]) data.items.add(new File([Uint8Array.fromBase64(text)], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: data, bubbles: true}));"""
        contents = [(file.name, base64.b64encode(file.read_bytes()).decode()) for file in files]
        self.client.execute_script(script, [contents], sandbox=None)


@contextmanager
def chromium():
    """Yields what opens a window."""

    @contextmanager
    def window(**options):
        with closing(found.new_context(ignore_https_errors=True, **options)) as context:
            yield ChromiumWindow(context.new_page())

    with browser() as found:
        yield window


@contextmanager
def firefox(profile):
    from marionette_driver.marionette import Marionette

    @contextmanager
    def window():
        yield (opened := FirefoxWindow(client))
        opened.client.close()
        client.switch_to_window(first)

    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox-esr or firefox on PATH")
    port = free_port()
    (profile / "user.js").write_text(f'user_pref("marionette.port", {port});')
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={**os.environ, "HOME": str(profile)}
    ) as process:
        try:
            wait_for(lambda: listening(port))
            (client := Marionette("127.0.0.1", port=port)).start_session({"acceptInsecureCerts": True})
            first = client.current_window_handle
            yield window
            client.delete_session()
        finally:
            process.terminate()
