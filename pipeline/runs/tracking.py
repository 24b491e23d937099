"""MLflow: the only importer of it. Only a job's driver writes, so workers need not load it."""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.locations import home

# MLflow reads these as it loads. Its own retries would block for minutes; `_patiently` does that job.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param
from mlflow.exceptions import MlflowException

logging.getLogger("mlflow").setLevel(logging.ERROR)
logging.getLogger("alembic").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="mlflow")

EXPERIMENT = "pcoc"
_KIND, _CLASSICAL = "mlflow.experimentKind", "custom_model_development"  # Tells the UI that these are training runs.
_PATIENCE = 600  # Seconds that a finished job waits for a server to come back.
T = TypeVar("T")
_LOADER = """import pathlib, sys
sys.path.append(str(pathlib.Path(__file__).with_name("pipeline.zip")))
from pipeline.runs.flavour import _load_pyfunc
"""


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def where() -> str:
    """The tracking URI, without a password."""
    scheme, _, rest = tracking_uri().partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}" if scheme != "sqlite" else tracking_uri()


@cache
def _connect(uri: str, folder: Path) -> tuple[Any, str]:
    folder.mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(uri)  # Artifacts behind a server are looked up through this.
    try:
        with FileLock(folder / "mlflow.lock"):  # Processes that create the database together crash.
            client = mlflow.MlflowClient(uri)
            if found := client.get_experiment_by_name(EXPERIMENT):
                if found.lifecycle_stage == "deleted":
                    raise PcocError(f"The MLflow experiment {EXPERIMENT!r} was deleted. Restore it or run `mlflow gc`.")
                if _KIND not in found.tags:
                    client.set_experiment_tag(found.experiment_id, _KIND, _CLASSICAL)
                return client, found.experiment_id
            artifacts = None if uri.startswith("http") else (folder / "artifacts").as_uri()
            return client, client.create_experiment(EXPERIMENT, artifacts, {_KIND: _CLASSICAL})
    except MlflowException as error:
        cause = error.message.splitlines()[0][:120].replace(uri, where())
        raise PcocError(
            f"Cannot reach MLflow at {where()} ({cause}). Start it, or unset MLFLOW_TRACKING_URI."
        ) from None


def connect() -> tuple[Any, str]:
    """The client and the experiment's id."""
    return _connect(tracking_uri(), home())


def _patiently(call: Callable[[], T]) -> T:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return call()
        except (MlflowException, OSError) as error:
            refused = isinstance(error, MlflowException) and error.get_http_status_code() < 500
            if refused or not tracking_uri().startswith("http") or time.monotonic() > deadline:
                raise PcocError(f"MLflow at {where()} failed: {error}. The same command finishes the job.") from None
            time.sleep(2)


def git_commit() -> str:
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        found = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], cwd=checkout, capture_output=True, text=True)
        return found.stdout.strip() or "unknown"
    try:
        installed = json.loads(metadata.distribution("pcoc").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        installed = {}
    return installed.get("vcs_info", {}).get("commit_id", "unknown")


def _metrics(step: int, values: dict[str, float]) -> list[Any]:
    return [Metric(name, value, int(time.time() * 1000), step) for name, value in values.items()]


def _params(values: dict[str, Any]) -> list[Any]:
    return [Param(name, f"{value:.6g}" if isinstance(value, float) else str(value)) for name, value in values.items()]


def _loader(folder: Path) -> list[str]:
    """The files with which a model loads where pcoc is not installed. An archive spares hundreds of uploads."""
    package = Path(__file__).parents[1]
    with zipfile.ZipFile(folder / "pipeline.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in (file for kind in ("*.py", "*.safetensors") for file in package.rglob(kind)):
            archive.write(file, file.relative_to(package.parent))
    (folder / "pcoc_loader.py").write_text(_LOADER)
    return [str(folder / "pipeline.zip"), str(folder / "pcoc_loader.py")]


class Run:
    """One MLflow run. Metrics are sent in the background, once each, and wait out a server's absence."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self._client, self._experiment = connect()
        self._pending: list[Any] = []
        self._seen: set[tuple[str, int]] = set()
        self._sending = threading.Lock()
        self._ended = threading.Event()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    @classmethod
    def start(cls, name: str, params: dict[str, Any], tags: dict[str, str]) -> "Run":
        client, experiment = connect()
        tags = {**tags, "mlflow.source.git.commit": git_commit(), "mlflow.source.name": tags["pcoc.job"]}
        run = cls(client.create_run(experiment, tags=tags, run_name=name).info.run_id)
        client.log_batch(run.id, params=_params(params))
        return run

    @classmethod
    def resume(cls, run_id: str) -> "Run | None":
        """None if the run has been deleted, or lives in another database."""
        client, _ = connect()
        try:
            found = client.get_run(run_id)
        except MlflowException:
            return None
        if found.info.lifecycle_stage == "deleted":
            return None
        run = cls(run_id)
        run._seen = {(name, m.step) for name in found.data.metrics for m in client.get_metric_history(run_id, name)}
        client.update_run(run_id, "RUNNING")
        return run

    def log(self, step: int, values: dict[str, float]) -> None:
        fresh = {name: value for name, value in values.items() if (name, step) not in self._seen}
        self._seen.update((name, step) for name in fresh)
        self._pending.extend(_metrics(step, fresh))

    def _send(self) -> None:
        with self._sending:
            while batch := self._pending[:1000]:
                self._client.log_batch(self.id, metrics=batch)
                del self._pending[: len(batch)]

    def _keep_sending(self) -> None:
        warned = False
        while not self._ended.wait(3):
            try:
                self._send()
                warned = False
            except Exception:
                if not warned:
                    warn(f"MLflow at {where()} does not answer. The job goes on, and will send its metrics later.")
                warned = True

    def log_params(self, values: dict[str, Any]) -> None:
        """Those that have a value, and that the run lacks. MLflow lets none change."""
        logged = _patiently(lambda: self._client.get_run(self.id)).data.params
        fresh = {name: value for name, value in values.items() if value is not None and name not in logged}
        _patiently(lambda: self._client.log_batch(self.id, params=_params(fresh)))

    def tag(self, name: str, value: str) -> None:
        _patiently(lambda: self._client.set_tag(self.id, name, value))

    def log_files(self, files: Iterable[Path], folder: str | None = None) -> None:
        for file in files:
            _patiently(lambda file=file: self._client.log_artifact(self.id, str(file), folder))  # type: ignore[misc]

    def log_dataset(self, name: str, fingerprint: str, uri: str, summary: str, use: str) -> None:
        kind = uri.partition("://")[0] if "://" in uri else "local"
        dataset = Dataset(name, fingerprint, kind, json.dumps({"uri": uri}), profile=json.dumps({"splits": summary}))
        used = DatasetInput(dataset, [InputTag("mlflow.data.context", use)])
        _patiently(lambda: self._client.log_inputs(self.id, [used]))

    def log_model(self, folder: Path, requirements: list[str]) -> None:
        """As the run's `model` folder, which pcoc reads, and as a model that MLflow can list, register and load."""
        client = self._client
        with tempfile.TemporaryDirectory() as scratch:
            draft = Path(scratch, "model")
            code = _loader(Path(scratch))
            mlflow.pyfunc.save_model(str(draft), "pcoc_loader", code_paths=code, pip_requirements=requirements)
            shutil.copytree(folder, draft, dirs_exist_ok=True)
            _patiently(lambda: client.log_artifacts(self.id, str(draft), "model"))
            name = re.sub(r"[^\w-]+", "-", _patiently(lambda: client.get_run(self.id)).info.run_name)
            model_id = _patiently(lambda: client.create_logged_model(self._experiment, name, self.id)).model_id
            _patiently(lambda: client.log_model_artifacts(model_id, str(draft)))
        _patiently(lambda: client.finalize_logged_model(model_id, "READY"))
        _patiently(lambda: client.log_outputs(self.id, [LoggedModelOutput(model_id, 0)]))
        self.tag("pcoc.model", "yes")

    def children(self) -> dict[str, Any]:
        """By name."""
        found: dict[str, Any] = {}
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment], f"tags.mlflow.parentRunId = '{self.id}'", page_token=token
            )
            found |= {child.info.run_name: child.info for child in page}
            token = page.token
            if not token:
                return found

    def log_child(
        self, name: str, params: dict[str, Any], history: list[tuple[int, dict[str, float]]], status: str
    ) -> None:
        tags = {"mlflow.parentRunId": self.id, "pcoc.job": "trial"}
        child = _patiently(lambda: self._client.create_run(self._experiment, tags=tags, run_name=name)).info.run_id
        metrics = [metric for step, values in history for metric in _metrics(step, values)]
        _patiently(lambda: self._client.log_batch(child, metrics, _params(params)))
        _patiently(lambda: self._client.set_terminated(child, status))

    def drop_child(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def end(self, status: str) -> None:
        self._ended.set()
        if status == "FINISHED":
            _patiently(self._send)
            _patiently(lambda: self._client.set_terminated(self.id, status))
            return
        try:  # The status goes first: `ray job stop` allows three seconds.
            self._client.set_terminated(self.id, status)
            self._send()
        except (MlflowException, OSError):
            warn(f"Could not mark the run {status}, since MLflow at {where()} does not answer.")


def run_with_model(name: str | None) -> str | None:
    """The id of the run with this id or name that has a model; with no name, of the newest finished one."""
    client, experiment = connect()
    query = "tags.pcoc.model = 'yes'" + ("" if name else " and attributes.status = 'FINISHED'")
    runs = client.search_runs([experiment], query, max_results=10_000 if name else 1, order_by=["end_time DESC"])
    names = {run.info.run_id: (run.info.run_name, run.data.tags.get("pcoc.name")) for run in runs}
    return next((run_id for run_id, own in names.items() if name in (None, run_id, *own)), None)


def download_model(run_id: str, folder: Path) -> Path:
    try:
        return Path(connect()[0].download_artifacts(run_id, "model", str(folder)))
    except (MlflowException, OSError) as error:
        raise PcocError(f"Cannot fetch the model of the MLflow run {run_id}: {error}") from None


def ui_app() -> Any:
    """MLflow's own app, less its login plug-in. A search tries to import that, and fails the requests beside it."""
    sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]
    from mlflow.server.fastapi_app import app

    return app


def serve_ui(port: int) -> None:
    """Runs the MLflow server, on loopback only, until it is interrupted."""
    connect()
    command = ["-m", "mlflow", "server", "--backend-store-uri", tracking_uri(), "--host", "127.0.0.1"]
    command += ["--port", str(port), "--workers", "1", "--artifacts-destination", str(home() / "artifacts")]
    command += ["--uvicorn-opts", "--log-level warning", "--app-name", "pcoc"]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore", **os.environ}
    # MLflow passes signals on to uvicorn, which would get a terminal's Ctrl-C twice and end in a traceback.
    # So the server leaves the terminal's group, and ends when this process is told to.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    server = subprocess.Popen([sys.executable, *command], env=env, start_new_session=True)
    try:
        if server.wait():
            raise PcocError("The MLflow server stopped with an error.")
    finally:
        server.terminate()
        server.wait()


def save_served_model(recognizer: Path, out: Path, requirements: list[str]) -> None:
    """An MLflow model that takes image files in base64, and answers with a label and a probability each."""
    from mlflow.types import ColSpec, Schema

    outputs = [
        ColSpec("string", "label", required=False),
        ColSpec("double", "p_novel"),
        ColSpec("boolean", "is_new"),
    ]
    mlflow.pyfunc.save_model(
        str(out),
        python_model=str(Path(__file__).with_name("exported_model.py")),
        artifacts={"recognizer": str(recognizer)},
        code_paths=[str(Path(__file__).parents[1])],
        signature=mlflow.models.ModelSignature(Schema([ColSpec("string", "image")]), Schema(outputs)),
        pip_requirements=requirements,
    )


def set_served_model(load: Callable[[str], Callable[[Any], Any]]) -> None:
    """Tells MLflow what to serve: `load` takes the recogniser's folder and gives a function of a table."""

    class Served(mlflow.pyfunc.PythonModel):
        def load_context(self, context: Any) -> None:
            self.answer = load(context.artifacts["recognizer"])

        def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
            return self.answer(model_input)  # MLflow would take annotations here for the signature.

    mlflow.models.set_model(Served())
