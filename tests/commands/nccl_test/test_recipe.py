import jsonschema
import yaml

from tests.support.in_process import command
from tests.support.paths import ROOT

JOB = yaml.safe_load((ROOT / "recipes/nccl-test-mpijob.yaml").read_text())


def closed(schema):
    """The API server drops a field that it doesn't know, so a misspelt one must fail here."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **inner} if "properties" in schema and "type" in schema else inner


def test_it_fits_the_operators_schema(shared_data):
    [version] = yaml.safe_load((shared_data / "k8s/crds/mpijobs-v0.8.0.yaml").read_text())["spec"]["versions"]
    validator = jsonschema.Draft7Validator(closed(version["schema"]["openAPIV3Schema"]))
    assert JOB["apiVersion"] == f"kubeflow.org/{version['name']}"
    assert [error.message for error in validator.iter_errors(JOB)] == []


def test_its_launcher_starts_one_bound_rank_for_each_gpu(monkeypatch):
    launcher, worker = (JOB["spec"]["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
    [container] = launcher["template"]["spec"]["containers"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    first = command(*container["command"][1:], *container["args"], "--dry-run", "--json").json["commands"][0]
    gpus = worker["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert gpus == JOB["spec"]["slotsPerWorker"]
    assert first["bound"] and first["command"][1:3] == ["-np", str(gpus * worker["replicas"])]
