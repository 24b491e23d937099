import os
import signal
import urllib.request

import psutil
import pytest
from samples import browser, free_port, launch, listening, run_id, wait_for


def as_in_a_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.


def look_at(url):
    with browser() as chromium:
        (page := chromium.new_page()).goto(url)
        page.get_by_text("matching run").first.wait_for(timeout=90_000)
        assert not page.get_by_text("Playground").count()  # It is in the sidebar for language models.


@pytest.mark.processes
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP])
def test_the_ui_serves_the_runs_and_ends_quietly_with_its_terminal(trained, stop):
    port = free_port()
    process = launch("ui", "--port", port, start_new_session=True, preexec_fn=as_in_a_terminal)
    try:
        wait_for(lambda: listening(port) or process.poll() is not None)
        family = psutil.Process(process.pid).children(recursive=True)
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={run_id(trained)}"
        with urllib.request.urlopen(url, timeout=60) as response:
            assert b"FINISHED" in response.read()
        if stop == signal.SIGINT:
            look_at(next(line for line in process.stdout if line.startswith("Open")).split()[1])
    finally:
        os.killpg(process.pid, stop)  # A terminal signals the whole group.
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert not psutil.wait_procs(family, 10)[1]
