import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import browsers
import pytest
import torch
from captions import write_siglip
from hypothesis import settings
from samples import QUICK, ROOT, examples, free_port, listening, pcoc, server, wait_for, write_classes

from pipeline import Recognizer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def logical_gpus(node):
    return getattr(node.module, "LOGICAL_GPUS", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick tests first, so that a fault shows early. A cluster has fixed ports, so one process has its tests."""
    items.sort(key=lambda item: "processes" in item.keywords and 1 + logical_gpus(item))
    for item in items:
        if "cluster" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PCOC_HOME", str(folder))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("PCOC_OPENVINO", "0")  # Each tiny backbone would be converted. test_runtime.py has it on.
        for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture(scope="session")
def store(tmp_path_factory, home):
    """40 classes of 24 images, hard enough that accuracy is not 1."""
    folder = tmp_path_factory.mktemp("data")
    write_classes(folder / "images", {f"class {k}": k for k in range(40)}, 24, noise=55)
    pcoc("ingest", folder / "images", folder / "store", "--no-ray")
    return folder / "store"


@pytest.fixture(scope="session")
def train(store):
    def run(out, *flags, job="meta-train"):
        pcoc(job, "--data", store, "--out", out, "--no-ray", *QUICK, *flags)
        return out

    return run


@pytest.fixture(scope="session")
def trained(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), "--steps", 40, "--n-way", 10, "--n-novel", 4)


@pytest.fixture(scope="session")
def real_data():
    if "PCOC_TEST_DATA" not in os.environ:
        pytest.skip("PCOC_TEST_DATA does not name a folder with the public data sets")
    return Path(os.environ["PCOC_TEST_DATA"])


@pytest.fixture(scope="session")
def hub():
    def cached(name):
        from huggingface_hub import try_to_load_from_cache

        if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
            pytest.skip(f"{name} has not been downloaded (hf download {name})")
        return f"hf:{name}"

    return cached


@pytest.fixture
def inbox(tmp_path):
    return write_classes(tmp_path / "inbox", {"1": 100, "2": 101, "3": 200, "4": 201}, 12, start=20, noise=15)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    import transformers as hf

    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("hub")
    vit = hf.Dinov2Config(hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=16, patch_size=4)
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32], depths=[1, 1, 1], layer_type="basic")
    for name, config in {"vit": vit, "resnet": resnet}.items():
        hf.AutoModel.from_config(config).save_pretrained(root / name)
        view = {"size": 16, "crop_size": 16, "crop_pct": 1.0, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
        (root / name / "preprocessor_config.json").write_text(json.dumps(view))
    return root


@pytest.fixture(scope="session")
def captioned(tmp_path_factory):
    return f"hf:{write_siglip(tmp_path_factory.mktemp('siglip'))}"


@pytest.fixture(scope="session")
def joined(captioned, pretrained):
    """As `best` is, in small. The two see other sizes."""
    return f"{captioned},hf:{pretrained / 'vit'}"


@pytest.fixture(scope="session")
def clusters(home):
    """Keeps `cluster/start_local.sh` running until one with another number of GPUs is asked for."""
    running = {}

    def started(gpus):
        if gpus not in running:
            running.clear()
            stack.close()
            if listening(8265):
                pytest.skip("another Ray cluster is running here")
            command = [ROOT / "cluster" / "start_local.sh", "--num-cpus", 2, "--num-gpus", gpus]
            running[gpus] = stack.enter_context(server(command, 8265))
            wait_for(lambda: listening(52365))  # The agent that runs jobs.
        return running[gpus]

    with ExitStack() as stack:
        yield started


@pytest.fixture(scope="module")
def cluster(clusters, request):
    """Its process, and the environment in which jobs use it."""
    environment = {**os.environ, "RAY_ADDRESS": "127.0.0.1:6379", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return clusters(logical_gpus(request)), environment


@pytest.fixture(scope="session")
def bucket(home):
    import boto3

    port = free_port()
    with pytest.MonkeyPatch.context() as patch, server([sys.executable, "-m", "moto.server", "-p", port], port):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        boto3.client("s3").create_bucket(Bucket="images")
        yield "s3://images"


@pytest.fixture
def blank(trained):
    return Recognizer.load(trained / "model")


@pytest.fixture
def taught(blank):
    blank.teach(*examples(dict.fromkeys("abcde", 6)))
    blank.calibrate()
    return blank


@pytest.fixture
def saved(trained, tmp_path):
    write_classes(tmp_path / "photos", {name: 100 + k for k, name in enumerate("abcd")}, 6, noise=15)
    pcoc("teach", trained, tmp_path / "photos", "--out", tmp_path / "r")
    return tmp_path / "r"


@pytest.fixture(scope="session")
def wildlife(trained, tmp_path_factory):
    """A recogniser of deer, fox, hare and empty frames. Do not change it."""
    folder = tmp_path_factory.mktemp("wildlife")
    write_classes(folder / "photos", {"deer": 100, "fox": 101, "hare": 102, "empty": 103}, 10, noise=20)
    pcoc("teach", trained, folder / "photos", "--out", folder / "r")
    return folder / "r"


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
