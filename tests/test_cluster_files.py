import json
import shlex
from importlib import resources

import jsonschema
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
