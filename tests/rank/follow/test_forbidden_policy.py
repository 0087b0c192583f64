"""A container without SYS_NICE, whose seccomp profile forbids memory policies. The rank's GPU is beside CPU 1."""

import ast
import sys

import pytest

from tests.rank.follow.conftest import SITE, WITH_MEMORY
from tests.support.standins import WHERE, assert_refused, log_fields, torchrun_env


@pytest.fixture
def python(on_two_nodes, standins):
    def python(*arguments, env=None, program=None):
        variables = {**WITH_MEMORY, **torchrun_env(3, 4), **(env or {})}
        return on_two_nodes([standins.forbid_mempolicy, sys.executable, *arguments], variables, program)

    return python


def where_it_ran(result):
    report = ast.literal_eval(result.stdout)
    return report["cpus"], report["policy"]


def test_by_default_the_cpus_are_bound_and_a_warning_names_the_remedy(python):
    result = python("-m", "nemo_numa.run", "--", WHERE)
    assert where_it_ran(result) == ([1], "default")
    fields = log_fields(result.stderr)
    assert (fields["memory"], fields["status"]) == ("first-touch", "partial")
    assert "SYS_NICE" in result.stderr


def test_a_strict_bind_stops_the_rank(python):
    assert_refused(python("-m", "nemo_numa.run", "--memory=bind", "--", WHERE), "memory-forbidden", "SYS_NICE")


def test_with_on_error_warn_the_rank_runs_as_it_was(python):
    result = python("-m", "nemo_numa.run", "--memory=bind", "--on-error=warn", "--", WHERE)
    assert where_it_ran(result) == ([0, 1], "default")
    assert log_fields(result.stderr)["status"] == "unbound"
    assert "running unbound" in result.stderr


def test_bind_raises_and_leaves_the_process_as_it_was(python):
    program = """
import nemo_numa
before = dict(os.environ)
try:
    nemo_numa.bind(3, nemo_numa.Options(memory="bind"))
except nemo_numa.NumaError as error:
    print(error.code, cpus(), before == os.environ)
"""
    assert python("train.py", program=program).stdout == "memory-forbidden [0, 1] True\n"


def test_the_sites_switch_still_binds_the_cpus(python):
    program = "use(3); print(cpus(), memory_policy())"
    assert python("train.py", env=SITE, program=program).stdout == "[1] default\n"
