import json
import os
import shlex
import subprocess
from importlib import resources

import jsonschema
import pytest
import yaml
from samples import ROOT

from pipeline.cli import parse


def test_the_launcher_file_fits_rays_schema_and_is_not_public():
    config = yaml.safe_load((ROOT / "cluster" / "aws.yaml").read_text())
    jsonschema.validate(config, json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text()))
    assert config["provider"]["use_internal_ips"] and "0.0.0.0" not in json.dumps(config)


def test_the_ray_job_runs_a_valid_command_on_the_workers_it_asks_for():
    job, policy = yaml.safe_load_all((ROOT / "cluster" / "rayjob.yaml").read_text())
    _, command, *flags = shlex.split(job["spec"]["entrypoint"])
    cluster = job["spec"]["rayClusterSpec"]
    assert parse(command, flags).workers == cluster["workerGroupSpecs"][0]["replicas"]
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert policy["spec"]["podSelector"]["matchLabels"] == cluster["headGroupSpec"]["template"]["metadata"]["labels"]


SLURM_NODE = {
    "srun": 'echo "$@" >> "$LOG"; while [ ! -e "$LOG.ran" ]; do sleep 0.1; done',
    "getent": "echo '127.0.1.1       STREAM node'",
    "hostname": '[ "$1" = -I ] && echo "fe80::1 192.0.2.7 192.0.2.8 " || echo node',
    "timeout": 'while [ "$(cat "$LOG" 2>/dev/null | wc -l)" -lt 2 ]; do sleep 0.1; done',
    "pcoc": 'echo "$RAY_ADDRESS" > "$LOG.ran"',
}


@pytest.mark.parametrize("memory", [{"SLURM_MEM_PER_NODE": "8192"}, {"SLURM_MEM_PER_CPU": "2048"}])
def test_the_slurm_script_gives_ray_the_jobs_memory_free_ports_and_a_reachable_address(tmp_path, memory):
    for name, script in SLURM_NODE.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "4", "SLURMD_NODENAME": "node"}
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LOG": str(tmp_path / "log"), **job, **memory}
    subprocess.run(["bash", ROOT / "cluster" / "slurm.sh", "meta-train"], env=environment, check=True, timeout=60)
    host, port = (tmp_path / "log.ran").read_text().strip().split(":")
    head, other = sorted((tmp_path / "log").read_text().splitlines(), key=lambda line: "--head" not in line)
    assert host == "192.0.2.7" and f"--node-ip-address {host} --port {port}" in head and f"{host}:{port}" in other
    for line in (head, other):
        assert f"--memory {6 * 2**30} --object-store-memory {2 * 2**30}" in line
        assert "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0" in line
