import os
import signal
import urllib.request

import psutil
import pytest
from samples import free_port, launch, listening, run_id, wait_for


def as_in_a_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.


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
    finally:
        os.killpg(process.pid, stop)  # A terminal signals the whole group.
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert not psutil.wait_procs(family, 10)[1]
