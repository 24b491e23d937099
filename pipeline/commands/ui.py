"""The MLflow UI."""

import socket

from pipeline.commands.settings import Ui
from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.runs import tracking


def run(config: Ui) -> None:
    if tracking.tracking_uri().startswith("http"):
        return say(f"Your runs are on the server that MLFLOW_TRACKING_URI names. Open {tracking.where()}")
    try:
        socket.create_server(("127.0.0.1", config.port)).close()
    except OSError:
        raise PcocError(f"Port {config.port} is taken. Choose another with --port.") from None
    page = f"experiments/{tracking.connect()[1]}/runs?workflowType=machine_learning"  # Not that for language models.
    say(f"Open http://127.0.0.1:{config.port}/#/{page} (Ctrl-C stops it)")
    tracking.serve_ui(config.port)
