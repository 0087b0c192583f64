"""Our own capture: what it keeps, what it leaves out, and how it is saved."""

import json
import os

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._commands.plan.request import read_live, source_warnings
from nemo_numa._files.outputs import save_text
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.gpus import nvml as driver
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Gpu, Location
from tests.captures.samples import CAPTURE, edited, saved
from tests.rank.plan.models import cpus_of, cpuset, nics_of, nodes_of, plan, plan_file, refusal, settings
from tests.support.cli import assert_one_clear_line, nemo_numa
from tests.support.machines import GIB, Sysfs, add_rails

UUID = "GPU-12345678-1234-1234-1234-123456789abc"


@pytest.fixture
def host(tmp_path, monkeypatch):
    sysfs = add_rails(Sysfs(tmp_path / "host").sockets(2, cores_per_cache=2).node(2), 4, 2, 2)
    sysfs.nic("slow", "0000:e0:00.0", -1, rate=25, verbs=False, local_cpus="0-15")
    monkeypatch.setattr(
        driver, "query_gpus", lambda *_, **__: [Gpu(Location(each), "H100", (UUID,)) for each in sysfs.gpus[:3]]
    )
    return sysfs


def live(sysfs, **environ):
    machine = read_live(settings(), environ, Tree(str(sysfs.root)))
    machine.limits = cpuset("0-15", mask="0-6,8-14", memory=200 * GIB)  # In place of this test's own.
    return machine


def break_driver(monkeypatch, message):
    def query(*_, **__):
        raise NumaError("no-driver", message, "install it")

    monkeypatch.setattr(driver, "query_gpus", query)


@pytest.mark.parametrize("environ", [{}, {"CUDA_VISIBLE_DEVICES": "2,0"}, {"CUDA_VISIBLE_DEVICES": "1"}])
def test_a_plan_from_a_capture_equals_the_live_plan(host, tmp_path, environ):
    machine = live(host, **environ)
    path = saved(tmp_path, capture_text(machine))
    for options in ({}, {"cpus": "exclusive", "nic": "spread"}, {"cpus": "core-complex"}, {"cpus": "socket"}):
        assert plan_file(path, **options).as_json() == plan(machine, **options).as_json()
    assert capture_text(plan_file(path).machine) == path.read_text()


def test_without_a_driver_the_gpus_on_the_bus_stand_in(host, tmp_path, monkeypatch):
    break_driver(monkeypatch, "no answer")
    machine = live(host, CUDA_VISIBLE_DEVICES="3,0")
    (warning,) = source_warnings(machine, settings())
    assert (nodes_of(plan(machine)), "a rank needs the driver" in warning.cause) == ([1, 0], True)
    assert plan_file(saved(tmp_path, capture_text(machine))).warnings[0].args == warning.args


def test_nothing_identifies_the_host(host, monkeypatch):
    host.nic("rocex506b4b030039cb4e", "0000:e1:00.0", 0)
    texts = capture_text(live(host))
    break_driver(monkeypatch, f"{UUID} on {os.uname().nodename} has fallen off the bus")
    texts += capture_text(live(host))
    assert "GPU-UUID on HOST has fallen" in texts
    assert not [secret for secret in (UUID, "506b4b", str(host.root)) if secret in texts]


def test_the_stored_capture_of_schema_1_opens():
    result = plan_file(CAPTURE, cpus="core-complex")
    assert cpus_of(result) == [f"{8 * rank}-{8 * rank + 7},{8 * rank + 64}-{8 * rank + 71}" for rank in range(8)]
    assert nics_of(result) == [f"mlx5_{number}" for number in (0, 1, 2, 3, 4, 4, 6, 7)]
    assert list(result.rejected_ports) == ["mlx5_5:1", "mlx5_bond_0:1"]


def test_layout_and_unknown_keys_change_nothing(tmp_path):
    text = json.dumps({**json.loads(CAPTURE.read_text()), "later": [1]}, sort_keys=True, indent="\t")
    for content in (text.encode("utf-16"), text.replace('"port": 1', '"port": 1.0'), f"$ cat host.json\n{text}\n$ "):
        assert plan_file(saved(tmp_path, content)).as_json() == plan_file(CAPTURE).as_json()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"schema": 1', '"schema": 2', "schema 2"),
        ('"kind": "nemo-numa-capture",', "", "no capture"),
        ('"gpus"', '"cards"', 'lacks "gpus"'),
        ('"id": 1', '"id": 0', "more than once"),
        ('"node": 1', '"node": true', "needs a number"),
        ('"node": 1', '"node": 1.5', "needs a whole number"),
        ('"rate": 25.0', '"rate": NaN', "needs a number"),
        ('"visible": null', '"visible": [8]', "beyond the 8"),
        ('"visible": null', '"visible": null, "visible": [0]', "more than once"),
        ('"1,65"', '"0,65"', "more than one entry"),
    ],
)
def test_a_damaged_capture_is_refused(tmp_path, old, new, words):
    error = refusal(plan_file, edited(tmp_path, CAPTURE, (old, new)))
    assert (error.exit_code, words in error.cause) == (2, True), error.cause


def test_this_machines_capture_plans_as_this_machine(tmp_path):
    path = tmp_path / "this host.json"
    assert json.loads(nemo_numa("capture", path, "--json").stdout)["path"] == str(path)
    here, there = nemo_numa("plan", "--json"), nemo_numa("plan", "--json", "--topology", path)
    assert (there.returncode, there.stderr) == (here.returncode, here.stderr)
    assert there.stdout == here.stdout.replace('"source": "live"', '"source": "capture"')
    assert nemo_numa("capture", "-").stdout == path.read_text()


def test_an_unwritable_place_gets_one_line(tmp_path):
    assert_one_clear_line(nemo_numa("capture", tmp_path / "absent" / "host.json"), 2, "cannot write")


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = saved(tmp_path, "earlier")
    monkeypatch.setattr(os, "fsync", disk_full)
    assert "No space" in refusal(save_text, str(path), "later").cause
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_saving_keeps_a_link_and_the_files_mode(tmp_path):
    path, link = saved(tmp_path, "earlier"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    save_text(str(link), "later")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "later", 0o600)
