"""`cluster lab`, through the real gcloud, ssh and kubeadm."""

import json
import shlex
import stat
from datetime import datetime, timedelta, timezone

import pytest
import yaml

from nemo_numa._cluster.lab.record import Lab, load_lab
from tests.support.docs import examples
from tests.support.in_process import cluster_command
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

CHEAP = ("--gpu-type", "t4")
FOLDER = ".local/state/nemo-numa/labs/nemo-numa-lab"
VM = "projects/my-project/zones/us-central1-a/instances/nemo-numa-lab"
PAGE = (ROOT / "docs/kubernetes/reference.md").read_text()


def assert_error(result, code, *words):
    assert result.returncode == 2, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert f"`{code}`" in PAGE or code in ("invalid-option", "not-confirmed")  # All commands share those two.
    for word in (f"(code={code})", "Remedy:", *words):
        assert word in result.stderr.splitlines()[-1], result.stderr


def json_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def old_lab(laptop, cloud, monkeypatch):
    """A lab that was made 90 minutes ago."""
    monkeypatch.setenv("XDG_STATE_HOME", str(laptop.home / ".local" / "state"))
    place = {"name": "nemo-numa-lab", "mark": "ours", "project": "my-project", "zone": "us-central1-a"}
    machine = {"machine_type": "n1-standard-32", "gpu_type": "nvidia-tesla-t4", "gpus": 4, "usd_per_hour": 3}
    Lab(**place, **machine, hours=2, scheduler="volcano", policy="restricted").save()
    made = datetime.now(timezone(timedelta(hours=-8))) - timedelta(minutes=90)
    vm = {"status": "RUNNING", "creationTimestamp": made.isoformat(timespec="milliseconds")}
    vm["networkInterfaces"] = [{"networkIP": "127.0.0.1", "accessConfigs": [{"natIP": "127.0.0.1"}]}]
    vm["zone"] = "us-central1-a"
    with cloud.edit() as state:
        state["vms"][VM] = {"name": "nemo-numa-lab", "labels": {"nemo-numa-lab": "ours"}, **vm}
    return made


def test_a_default_lab_from_nothing_through_a_reboot_and_a_failure_to_its_deletion(laptop, cloud, host, tmp_path):
    host.has_gpus_on(-1, -1, -1, -1)
    host.write("nouveau")
    host.write("fail", "kubeadm init")
    first = laptop.cluster("lab", "create", *CHEAP, stdin="y\n")
    assert_error(first, "setup-failed", "repeat the command")
    said = ["up to $2.94 an hour, $5.88 in all", "August 2026", "Go ahead?", "numa-hidden", "install driver", "refuses"]
    positions = [first.stderr.index(words) for words in said]
    assert positions == sorted(positions)
    assert cloud.actions == ["insert", "setMetadata", "reset"]  # So the project's own metadata got no key.

    request = cloud.state["changes"][0]["body"]
    assert request["machineType"].endswith("/zones/us-central1-a/machineTypes/n1-standard-32")
    [gpus] = request["guestAccelerators"]
    assert (gpus["acceleratorType"].rpartition("/")[2], gpus["acceleratorCount"]) == ("nvidia-tesla-t4", 4)
    scheduling = {"provisioningModel": "SPOT", "instanceTerminationAction": "DELETE", "onHostMaintenance": "TERMINATE"}
    assert request["scheduling"].items() >= {**scheduling, "maxRunDuration": {"seconds": "7200"}}.items()
    assert [disk["autoDelete"] for disk in request["disks"]] == [True]
    assert not request.get("serviceAccounts")

    host.has_gpus_on(0, 0, 0, 0)
    host.write("lose-connection")
    lab = json_of(laptop.cluster("lab", "create", "--json"))  # It asks nothing, since the VM is there.
    assert (lab["state"], lab["warning_codes"]) == ("RUNNING", ["numa-single"])
    assert [key for key in lab if f"`{key}`" not in PAGE and not key.startswith(("schema", "warning"))] == []
    assert cloud.actions == ["insert", "setMetadata", "reset"]
    assert len([call for call in host.calls("apt-get") if "nvidia-open" in call]) == 1

    cluster_command("render", tmp_path / "rendered")
    rendered = yaml.safe_load((tmp_path / "rendered" / "kubelet-config.yaml").read_text())
    assert yaml.safe_load(host.read("kubelet-config.yaml")) == rendered
    assert yaml.safe_load(host.read("var/lib/kubelet/config.yaml")).items() >= rendered.items()

    # The real kubectl, with the lab's kubeconfig and tunnel, trusts a server that has kubeadm's certificate.
    kubeconfig = laptop.home / FOLDER / "kubeconfig"
    assert (lab["kubeconfig"], stat.S_IMODE(kubeconfig.stat().st_mode)) == (str(kubeconfig), 0o600)
    assert not (laptop.home / ".kube").exists()
    pki = host.root / "etc" / "kubernetes" / "pki"
    keys = ["-cert", pki / "apiserver.crt", "-key", pki / "apiserver.key", "-CAfile", pki / "ca.crt", "-Verify", "1"]
    laptop.serve(6443, "openssl", "s_server", "-accept", "127.0.0.1:6443", "-www", *keys)
    page = laptop.output("kubectl", "--kubeconfig", kubeconfig, "--context", "nemo-numa-lab", "get", "--raw", "/")
    assert "CN=kubernetes-admin" in page

    with cloud.edit() as state:
        state["vms"][f"{VM}-2"] = state["vms"][VM]
    assert json_of(laptop.cluster("lab", "delete", "--yes", "--json"))["deleted"]
    assert list(cloud.state["vms"]) == [f"{VM}-2"]
    assert not (laptop.home / FOLDER).exists()


def test_the_documented_a100_lab(laptop, cloud, host):
    host.has_gpus_on(0, 0, 1, 1)
    with cloud.edit() as state:
        state["quotas"] |= {"PREEMPTIBLE_NVIDIA_A100_GPUS": {"limit": 8}, "NVIDIA_A100_GPUS": {"limit": 0}}
        state["quotas"]["A2_CPUS"] = {"limit": 0}  # A2 machines need no CPU quota.
    create = shlex.split(examples("kubernetes/lab.md", "sh")[0].splitlines()[0])
    result = laptop.run(*create, "--zone", "europe-west4-b", "--hours", "0.5", "--scheduler", "volcano", "--yes")
    assert result.returncode == 0, result.stderr
    assert "warning:" not in result.stderr
    assert "up to $29.41 an hour" in result.stderr
    as_by_default = result.stderr.replace("europe-west4-b", "us-central1-a").replace("0.5 h", "2 h")
    *question, _go_ahead = examples("kubernetes/lab.md", "text")[0].splitlines()
    assert "\n".join(question) in as_by_default.replace("$14.71", "$58.82")
    assert f"export KUBECONFIG={laptop.home / FOLDER}/kubeconfig" in result.stdout
    assert "nemo-numa cluster install --scheduler volcano" in result.stdout
    request = cloud.state["changes"][0]["body"]
    assert request["machineType"].endswith("/zones/europe-west4-b/machineTypes/a2-highgpu-8g")
    assert "guestAccelerators" not in request
    assert request["scheduling"]["maxRunDuration"] == {"seconds": "1800"}
    assert yaml.safe_load(host.read("var/lib/kubelet/config.yaml"))["topologyManagerScope"] == "container"


def test_a_lack_of_quota_is_found_before_the_question(laptop, cloud):
    with cloud.edit() as state:
        state["quotas"]["GPUS_ALL_REGIONS"] = {"limit": 0, "usage": 0}
        state["quotas"]["PREEMPTIBLE_CPUS"] = {"limit": 40, "usage": 16}  # Once granted, it replaces CPUS.
    result = laptop.cluster("lab", "create", *CHEAP, "--project", "my-project")
    assert_error(result, "no-quota", "GPUS_ALL_REGIONS has 0 free of the 4", "PREEMPTIBLE_CPUS has 24 free of the 32")
    assert "Go ahead" not in result.stderr
    assert cloud.actions == []


def test_a_g2_machine_needs_no_cpu_quota_and_nothing_is_made_without_a_yes(laptop, cloud):
    with cloud.edit() as state:
        state["quotas"]["PREEMPTIBLE_CPUS"] = {"limit": 8}
    assert_error(laptop.cluster("lab", "create", "--project", "my-project", "--gpu-type", "l4"), "not-confirmed")
    assert cloud.actions == []
    assert not (laptop.home / FOLDER).exists()


def test_a_zone_that_is_sold_out(laptop, cloud):
    with cloud.edit() as state:
        state["sold_out"] = True
    assert_error(
        laptop.cluster("lab", "create", *CHEAP, "--project", "my-project", "-y"), "gcloud-failed", "another --zone"
    )
    assert json.loads((laptop.home / FOLDER / "lab.json").read_text())["requested_at"] is None  # No VM can follow.


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--machine-type n1-standard-32 --gpu-type A100", "invalid-option", "a2-highgpu-8g"),
        ("--machine-type n2-standard-32", "invalid-option", "takes no GPUs"),
        ("--machine-type n1-standart-32", "gcloud-failed", "check --machine-type"),
    ],
)
def test_a_machine_that_will_not_do(laptop, cloud, flags, code, words):
    assert_error(laptop.cluster("lab", "create", "--project", "my-project", "-y", *flags.split()), code, words)
    assert cloud.actions == []


def test_status(laptop, old_lab):
    lab = json_of(laptop.cluster("lab", "status", "--json"))
    assert lab["elapsed_seconds"] == pytest.approx(5400, abs=600)
    assert lab["estimated_usd"] == round(lab["elapsed_seconds"] / 3600 * 3, 2)
    assert datetime.fromisoformat(lab["deletes_at"]) == (old_lab + timedelta(hours=2)).replace(microsecond=0)
    assert lab["kubeconfig"] is None
    text = laptop.cluster("lab", "status").stdout
    assert "gcloud compute ssh nemo-numa-lab --project=my-project --zone=us-central1-a\n" in text
    assert "elapsed     1:3" in text


def test_a_lab_is_neither_resumed_as_another_nor_restarted_or_deleted_unasked(laptop, cloud, old_lab):
    with cloud.edit() as state:
        state["vms"][VM]["status"] = "TERMINATED"
    assert_error(laptop.cluster("lab", "create", "--gpu-type", "a100", "--yes"), "lab-exists", "--gpu-type")
    assert_error(laptop.cluster("lab", "create", "--gpu-type", "t4", stdin="n\n"), "not-confirmed")
    assert_error(laptop.cluster("lab", "delete"), "not-confirmed")
    assert cloud.actions == []
    assert (laptop.home / FOLDER / "lab.json").exists()


def test_a_vm_that_is_taken_back_as_it_starts(laptop, cloud, old_lab):
    with cloud.edit() as state:
        state["vms"][VM]["status"] = "TERMINATED"
        state["preempting"] = True
    assert_error(laptop.cluster("lab", "create", "--yes"), "setup-failed", "is gone", "a new one")
    assert cloud.actions == ["start"]


def test_another_vm_of_the_same_name_is_left_alone(laptop, cloud, old_lab):
    with cloud.edit() as state:
        state["vms"][VM]["labels"] = {"nemo-numa-lab": "a-colleague"}
    assert json_of(laptop.cluster("lab", "status", "--json"))["state"] == "GONE"
    assert not json_of(laptop.cluster("lab", "delete", "--yes", "--json"))["deleted"]
    assert_error(laptop.cluster("lab", "create", *CHEAP, "--project", "my-project", "--yes"), "lab-exists", "--name")
    assert cloud.actions == []


def test_a_create_that_waited_at_its_question_keeps_the_record_of_a_lab_made_meanwhile(laptop, cloud, request):
    say_yes = laptop.cluster_at_prompt("lab", "create", *CHEAP, "--project", "my-project", "--zone", "europe-west4-b")
    request.getfixturevalue("old_lab")
    assert_error(say_yes(), "lab-changed", "lab status")
    assert cloud.actions == []
    assert load_lab("nemo-numa-lab").mark == "ours"


@pytest.mark.parametrize(
    ("command", "exit_code", "words"), [("delete", 0, "already gone"), ("create", 2, "lab-changed")]
)
def test_a_vm_that_is_replaced_during_the_question_is_left_alone(laptop, cloud, old_lab, command, exit_code, words):
    with cloud.edit() as state:
        state["vms"][VM]["status"] = "TERMINATED"
    say_yes = laptop.cluster_at_prompt("lab", command)
    with cloud.edit() as state:
        state["vms"][VM]["labels"] = {"nemo-numa-lab": "a-colleague"}
    result = say_yes()
    assert result.returncode == exit_code and words in result.stdout + result.stderr
    assert cloud.actions == []


def test_a_vm_that_appears_after_an_interrupted_create_is_not_forgotten(laptop, cloud):
    with cloud.edit() as state:
        state["slow_to_list"] = True
    create = "python -m nemo_numa cluster lab create --gpu-type t4 --project my-project --yes"
    laptop.output("bash", "-c", f"{create} & until grep -qs unlisted cloud.json; do sleep 0.1; done; kill $!; wait")

    assert json_of(laptop.cluster("lab", "status", "--json"))["state"] == "REQUESTED"
    assert_error(laptop.cluster("lab", "delete", "--yes"), "lab-pending", "may still appear")
    elsewhere = laptop.cluster("lab", "create", *CHEAP, "--project", "my-project", "--zone", "europe-west4-b", "--yes")
    assert_error(elsewhere, "lab-pending", "us-central1-a")
    with cloud.edit() as state:
        state["vms"] = state.pop("unlisted")
    assert json_of(laptop.cluster("lab", "delete", "--yes", "--json"))["deleted"]
    assert (cloud.actions, cloud.state["vms"]) == (["insert", "delete"], {})


def test_a_request_that_never_made_a_vm_can_be_forgotten_later(laptop, cloud, old_lab):
    load_lab("nemo-numa-lab").model_copy(update={"requested_at": old_lab.timestamp()}).save()
    with cloud.edit() as state:
        state["vms"].clear()
    assert not json_of(laptop.cluster("lab", "delete", "--json"))["deleted"]
    assert not (laptop.home / FOLDER).exists()
