import re
import subprocess
import sys

import pytest
from samples import ROOT

from pipeline import PcocError
from pipeline.cli import parse
from pipeline.commands.table import COMMANDS
from pipeline.distributed.resources import choose_pool, choose_team
from pipeline.distributed.settings import WorkerSettings
from pipeline.options import preset_names


def test_flags_beat_the_file_and_the_file_beats_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("preset: paper\nN-Way: 7\nlr: 1e-3\nseed: 1\n")
    config = parse("meta-train", ["--config", str(tmp_path / "c.yaml"), "--seed", "2", "--chunk_size=32"])
    assert (config.tasks, config.n_way, config.lr, config.seed, config.chunk_size) == (60_000, 7, 0.001, 2, 32)


def test_a_choice_may_be_in_any_letter_case_and_a_name_keeps_its_own(tmp_path):
    (tmp_path / "c.yaml").write_text("framing: WHOLE\nprotocols: [Inbox]\nrun_name: Whole\n")
    config = parse("evaluate", ["--config", str(tmp_path / "c.yaml")])
    assert (config.framing, config.protocols, config.run_name) == ("whole", ["inbox"], "Whole")


@pytest.mark.parametrize("preset", [name for name in preset_names() if name not in ("domains", "names")])
@pytest.mark.parametrize("job", [["pretrain"], ["meta-train"], ["meta-train", "--setting", "incremental"]])
def test_presets_are_valid(preset, job):
    config = parse(job[0], ["--preset", preset, *job[1:]])
    assert config.backbone == "hf:facebook/dinov2-small" if preset == "plankton" else config.image_size in (28, 84)


def test_the_domains_preset_goes_with_domains():
    assert parse("meta-train", ["--domains", "a", "b"]).objective == "served"
    with pytest.raises(PcocError, match="Name two or more sources"):
        parse("meta-train", ["--preset", "domains"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n_wya: 5", "no setting 'n_wya' .did you mean n_way"),
        ("alpha: 1", "alpha cannot be 1"),
        ("beta: -0.7", "above -alpha"),
        ("lr: .nan", "finite"),
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("- seed", "setting: value"),
        ("seed: [", "not valid YAML"),
        ("preset: huge", "no preset"),
        ("run_name: ../elsewhere", "run_name cannot be"),
    ],
)
def test_bad_config_files_are_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(PcocError, match=message):
        parse("meta-train", ["--config", str(tmp_path / "c.yaml")])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help(command):
    assert all(field.description for field in COMMANDS[command].settings.model_fields.values())
    with pytest.raises(SystemExit, match="0"):
        parse(command, ["--help"])


def test_a_refusal_is_short_and_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "jobs" / "meta_train.py", "--stesp", "3"],
        capture_output=True,
        text=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2 and "did you mean --steps" in done.stderr and "Traceback" not in done.stderr
    assert "pydantic" in imported and not {"torch", "ray", "mlflow"} & imported


def test_workers_take_all_gpus_and_leave_a_cpu_for_data():
    assert choose_team(WorkerSettings(), "auto", {"CPU": 64, "GPU": 8}).workers == 8
    assert not choose_team(WorkerSettings(), "cpu", {"CPU": 64, "GPU": 8}).gpu
    for cpus in (1, 2, 3, 16):
        assert choose_team(WorkerSettings(workers=cpus), "auto", {"CPU": cpus}).cpus_reserved * cpus <= cpus - 1
    with pytest.raises(PcocError, match="9 GPUs, and this cluster has 8"):
        choose_team(WorkerSettings(workers=9), "auto", {"CPU": 64, "GPU": 8})


def test_a_pool_has_an_actor_a_gpu_or_a_core_and_can_wait_for_gpus():
    assert choose_pool(WorkerSettings(), "auto", {"CPU": 64, "GPU": 8}).workers == 8
    assert choose_pool(WorkerSettings(), "auto", {"CPU": 64}).workers == 64
    assert choose_pool(WorkerSettings(), "auto", {"CPU": 64, "memory": 16 * 2**30}).workers == 8
    waiting = choose_pool(WorkerSettings(workers=4, autoscale=True), "cuda", {"CPU": 8})
    assert (waiting.workers, waiting.gpu, waiting.awaited) == (4, True, True)
    there = choose_pool(WorkerSettings(workers=4, autoscale=True), "cuda", {"CPU": 8, "GPU": 4})
    assert there.replaceable and not there.awaited


def helped(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        parse(arguments[0], arguments[1:])
    text = capsys.readouterr().out
    assert text.startswith(f"For example:\n  pcoc {arguments[0]} ")
    return text, set(re.findall(r"^  (?:--)?([a-z][\w-]+)", text.replace("_", "-"), re.M)) - {"pcoc"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_starts_with_an_example_that_is_valid(command, capsys):
    kind = COMMANDS[command].settings
    example = helped(capsys, command, "--help")[0].splitlines()[1]
    assert parse(command, example.partition(">")[0].split()[2:]).model_fields_set
    assert all(kind.has_flag(name) for name in kind.usual)


def test_each_kind_of_training_shows_only_its_own_flags(capsys, tmp_path):
    (tmp_path / "recognizer.json").touch()
    kinds = {"n-way": [], "distil-weight": ["--data", str(tmp_path)], "val-domains": ["--preset", "domains"]}
    everything = set()
    for own, flags in kinds.items():
        assert 10 <= len(helped(capsys, "meta-train", *flags, "--help")[1]) <= 15
        shown = helped(capsys, "meta-train", *flags, "--help-all")[1]
        assert shown & kinds.keys() == {own}
        everything |= shown
    assert everything >= {name.replace("_", "-") for name in COMMANDS["meta-train"].settings.model_fields}


def test_the_manual_names_every_flag():
    manual = " ".join(file.read_text() for file in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    named = set(re.findall(r"--[a-z-]+", manual.replace("--no-", "--")))
    for kind, *_ in COMMANDS.values():
        flags = {kind.flag(name) for name in kind.model_fields if kind.has_flag(name) and name not in kind.positional}
        assert not {flag.replace("--no-", "--") for flag in flags} - named


def test_a_former_flag_says_where_it_went_and_a_runs_own_config_still_opens(tmp_path):
    with pytest.raises(PcocError, match="`val_tasks: VALUE` into a file"):
        parse("meta-train", ["--val-tasks", "5"])
    (tmp_path / "config.yaml").write_text("reach: null\nmax_accuracy_loss: 0.1\n")
    assert parse("tune-crp", ["--config", str(tmp_path / "config.yaml")]).max_accuracy_loss == 0.1
