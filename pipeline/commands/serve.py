"""Serves a recogniser over HTTP, with the review page."""

import os
import socket
import threading
import webbrowser
from contextlib import suppress
from urllib.parse import quote

import uvicorn

from pipeline.commands.opening import open_recognizer
from pipeline.commands.settings import Serve
from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.locations import user_path
from pipeline.model.text import check_reads_words
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.service.app import create_app
from pipeline.service.inbox import WatchedSource
from pipeline.service.review import Review
from pipeline.service.safety import is_loopback
from pipeline.sources.listing import list_files
from pipeline.sources.name_lists import as_described

MIN_TOKEN = 16  # Characters.


def _allow_open_files() -> None:
    """Each file of an upload is one, and macOS starts a process with a limit of 256."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096 if hard < 0 else min(hard, 4096)), hard))


def run(config: Serve) -> None:
    token = os.environ.get("PCOC_TOKEN") or None
    folder = output_path(config.recognizer, "RECOGNIZER")
    if (token or not is_loopback(config.host)) and len(token or "") < MIN_TOKEN:
        raise PcocError(f"Listening on {config.host} needs a secret of at least {MIN_TOKEN} characters in PCOC_TOKEN.")
    inbox = user_path(config.inbox).resolve() if config.inbox else None
    if inbox and not inbox.exists():
        raise PcocError(f"There is no folder {inbox}.")
    if inbox and not inbox.is_dir():
        list_files(str(inbox), config)  # Says now what is wrong with a list, or left out of it.
    if inbox and folder.resolve().is_relative_to(inbox):
        raise PcocError(f"The recogniser {folder} is inside the inbox, which is never written to. Put it elsewhere.")
    if exists := is_recognizer(folder):
        config.warn_idle("since the recogniser exists", "model")
    elif not config.model:
        raise PcocError(f"{folder} is not a saved recogniser. To start an empty one there, add --model best.")
    vocabulary = as_described(config.vocabulary) if config.vocabulary else None
    try:
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        raise PcocError(
            f"Cannot listen on {config.host}:{config.port}: {error.strerror}. Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    recognizer = open_recognizer(str(folder if exists else config.model), config)
    if vocabulary:
        check_reads_words(recognizer.knowledge.model)
    if not exists:
        recognizer.save(folder, join=True)
    url = f"http://{f'[{config.host}]' if ':' in config.host else config.host}:{config.port}/"
    say(f"Open {url}{'?token=YOUR_TOKEN' if token else ''} (Ctrl-C stops it)")
    if config.open:
        threading.Thread(
            target=webbrowser.open, args=[f"{url}?token={quote(token, safe='')}" if token else url], daemon=True
        ).start()
    watched = inbox and WatchedSource(inbox, config, config.follow_links)
    review = Review(recognizer, folder, watched, config.draw, vocabulary)
    _allow_open_files()
    try:
        service = uvicorn.Config(create_app(review, token), log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(service).run([listener])
    finally:
        if review.running:  # All is saved, and Python cannot end while a thread is inside torch.
            os._exit(130)
