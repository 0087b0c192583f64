"""Today's product has all of every release's interface. A failure here is a broken promise: mend the product.

Each test looks at today's product once, and compares what it saw with each release.
"""

import os
import re

import pytest

from tests.cluster.support.control_plane import BIN
from tests.release import observe
from tests.release.package import RELEASES, TODAY
from tests.support.paths import require_program

INTERFACES = [release.interface for release in RELEASES]
# All that release 2 has taken away on purpose. The changelog has the upgrade step for each.
REMOVED = {
    # Nothing is unpacked any more, so no hook is kept in memory. `cluster install` no longer grants nodes/proxy.
    "codes": {"hook-in-memory", "proxy-granted"},
    # It would wake the hook of an older release in the job's image. A user's 0 is still read.
    "variables that a rank sets": {"NEMO_NUMA_FOLLOWING"},
    # `site` now writes the agent's files, in place of the TaskProlog, the admission policy and the runtime patch.
    "nemo-numa site slurm": {"--after", "--install-path", "--every-job"},
    "nemo-numa site kubernetes": {"--kubernetes-version", "--runtime", "--site-packages"},
}
SET_BY_A_RANK = {"NEMO_NUMA_BOUND", "NEMO_NUMA_FOLLOWING"}


def released(part):
    """The keys and values of one part of the interface, from each release in turn."""
    return [entry for interface in INTERFACES for entry in interface[part].items()]


def ever_released(part):
    """The members of one of the interface's lists, in any release."""
    return {member for interface in INTERFACES for member in interface[part]}


def assert_takes_the_same_calls(name, old_parameters, new_parameters):
    for position, old in enumerate(old_parameters):
        [new] = [parameter for parameter in new_parameters if parameter["name"] == old["name"]]
        if old["default"] is not None:
            assert new["default"] == old["default"], (name, old)
        if old["kind"] == "KEYWORD_ONLY":
            assert new["kind"] in ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"), (name, old)
        else:
            assert (new["kind"], new_parameters.index(new)) == (old["kind"], position), (name, old)
    were_required = {old["name"] for old in old_parameters if old["default"] is None}
    assert {new["name"] for new in new_parameters if new["default"] is None} <= were_required, name


def assert_covers(line, today, old):
    assert today["exit_code"] == old["exit_code"], line
    for path, kind in old["json"].items():
        assert path in today["json"], (line, path)
        assert kind in ("null", today["json"][path]), (line, path)


def assert_covers_every_release(line, today):
    outcomes = [old for old_line, old in released("outcomes") if old_line == line]
    assert outcomes, f"no release has been frozen with this line: {line}"
    for old in outcomes:
        assert_covers(line, today, old)


@pytest.mark.slow
def test_python_names(tmp_path):
    today = observe.described(TODAY, "names", tmp_path)
    for name, old in released("names"):
        assert today[name]["kind"] == old["kind"], name
        assert set(today[name]["members"]) >= set(old["members"]), name
        assert_takes_the_same_calls(name, old["parameters"], today[name]["parameters"])


def test_commands_and_flags(tmp_path):
    today = observe.described(TODAY, "commands", tmp_path)
    for command, old_flags in released("commands"):
        for flag, new in today[command].items():
            assert not new["required"] or old_flags[flag]["required"], (command, flag)
        for flag, old in old_flags.items():
            if flag in REMOVED.get(command, ()):
                continue
            new = today[command][flag]
            assert new["takes_value"] == old["takes_value"], (command, flag)
            assert new["repeats"] or not old["repeats"], (command, flag)
            assert old["default"] in (None, new["default"]), (command, flag)


# test_wheel.py shows that NEMO_NUMA_SITE is read.
@pytest.mark.parametrize("variable", sorted(ever_released("variables") - SET_BY_A_RANK - {"NEMO_NUMA_SITE"}))
def test_a_variable_is_read(variable, tmp_path):
    result = TODAY.command("run", "--", "true", cwd=tmp_path, env={"NEMO_NUMA_NODES": "0", variable: "?:?"})
    assert result.returncode == 78 and "code=bad-option" in result.stderr


def test_the_variables_that_a_rank_sets(tmp_path):
    printed = TODAY.command("run", "--numa-nodes", "0", "--", "sh", "-c", "env", cwd=tmp_path).stdout
    names = {line.partition("=")[0] for line in printed.splitlines()}
    assert SET_BY_A_RANK - names == REMOVED["variables that a rank sets"]


def test_codes():
    today = set(re.findall(r'(?:"|code=)([a-z-]+)(?=["\s])', TODAY.source()))
    assert ever_released("codes") - today == REMOVED["codes"]


def test_log_keys_keep_their_order(tmp_path, standins):
    today = observe.log_keys(TODAY, tmp_path, standins, since=RELEASES[-1])
    for line, keys in released("log_keys"):
        assert [key for key in today[line] if key in keys] == keys, line


@pytest.mark.parametrize("line", observe.ON_FILES)
def test_exit_code_and_json(line, tmp_path):
    observe.write_inputs(tmp_path)
    assert_covers_every_release(line, observe.outcome(TODAY, line, tmp_path))


@pytest.mark.parametrize("line", observe.ON_A_HOST)
def test_exit_code_and_json_on_a_host(line, tmp_path, standins):
    today = observe.outcome_on_a_host(TODAY, line, tmp_path, standins)
    for release in RELEASES:
        old = release.outcomes_on_a_host[line]
        assert old["json"]
        assert_covers(line, today, old)


@pytest.mark.slow
@pytest.mark.xdist_group("release-cluster")
def test_exit_codes_and_json_on_a_cluster(api_server, tmp_path):
    require_program("helm", BIN)
    env = observe.helm_and_cluster(api_server, BIN, tmp_path, os.environ["PATH"])
    for line in observe.ON_A_CLUSTER:
        assert_covers_every_release(line, observe.outcome(TODAY, line, tmp_path, env))
