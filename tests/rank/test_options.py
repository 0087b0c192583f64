import dataclasses
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_numa import NumaError, Options
from nemo_numa._rank import options
from nemo_numa._rank.bind.record import parse_record
from nemo_numa._rank.handoff import Handoff
from nemo_numa._rank.public import option_texts
from nemo_numa._rank.start.arguments import parse_arguments
from nemo_numa._submit.preamble import option_flags
from tests.support.paths import ROOT


def test_argument_then_rank_then_submitter_then_default():
    arguments = {"cpus": "socket"}
    environ = {"NEMO_NUMA_CPUS": "none", "NEMO_NUMA_MEMORY": "host", "NEMO_NUMA_NIC": " ", "NCCL_IB_HCA": "=mlx5_1"}
    submitted = {"cpus": "exclusive", "memory": "bind", "nic": "spread"}
    settings = options.resolve(options.merge(arguments, environ, submitted), environ)
    assert settings == options.Settings(cpus="socket", memory="host", nic="spread", nic_filter="=mlx5_1")


@pytest.mark.parametrize(
    ("said", "field", "expected"),
    [
        (Options(cpus="0-1,4/2"), "cpus", ({0, 1, 4}, {2})),
        (Options(cpus=["0-1", "2"]), "cpus", ({0, 1}, {2})),
        (Options(cpus=" Exclusive "), "cpus", "exclusive"),
        (Options(numa_nodes=[0, 0, 1]), "numa_nodes", (0, 0, 1)),
        (Options(numa_nodes=0), "numa_nodes", (0,)),
        (Options(numa_nodes={"00000018:01:00.0": 1}), "numa_nodes", {"0018:01:00.0": 1}),
        (Options(nic="mlx5_0:1, mlx5_3"), "nic", ("mlx5_0:1", "mlx5_3")),
        (Options(nic_export=["ucx", "nccl"]), "nic_export", ("ucx", "nccl")),
        (Options(nic_min_rate=200), "nic_min_rate", 200.0),
        (Options(gpus_per_rank=1), "gpus_per_rank", 1),
        (Options(ranks_per_gpu=1), "ranks_per_gpu", 1),
    ],
)
def test_values(said, field, expected):
    assert getattr(options.resolve(option_texts(said), {}), field) == expected


@pytest.mark.parametrize(
    "values",
    [
        *({"cpus": text} for text in ("", "all", "3-1", "0-3/", "0-99999999999", "1_0", "٣")),
        *({"numa_nodes": text} for text in ("-1", "0,,1", "0000:18:00.0=0,1", "18:00.0=0,0:18:00.0=1", "x=0")),
        *({"nic": text} for text in ("mlx5_0:a", "a;b", "$(id)", "a b")),
        *({"nic_min_rate": text} for text in ("nan", "-1", "fast")),
        {"nic_filter": "=^mlx5"},
        {"nic_export": "mpi"},
        {"nic": "none", "nic_export": "ucx"},
        {"on_error": "ignore"},
        {"driver_timeout": "0"},
    ],
)
def test_invalid_values(values):
    with pytest.raises(NumaError, match=next(iter(values))) as caught:
        options.resolve(values, {})
    assert (caught.value.code, caught.value.exit_code) == ("bad-option", 2)


@given(st.dictionaries(st.sampled_from(list(options.OPTIONS)), st.text() | st.text("0123456789-,/:=.^amlx_")))
def test_any_text_reaches_the_rank_intact_and_is_read_or_refused(values):
    flags = option_flags({}, values)
    assert all(set(flag) <= set("%=:,/._-") | {char for char in flag if char.isalnum()} for flag in flags)
    assert parse_arguments([*flags, "--", "true"]).submitted == values
    try:
        assert isinstance(options.resolve(values, {}), options.Settings)
    except NumaError as error:
        assert error.code == "bad-option" and "\n" not in str(error)


@pytest.mark.parametrize("text", ["", "1", "cpus=0-3", "memory=bind:x nics=a/b local_rank=0"])
def test_marker_that_is_not_ours_is_ignored(text):
    assert parse_record(text) is None


def test_the_fields_of_options_and_the_docs_table_follow_the_table():
    assert [field.name for field in dataclasses.fields(Options)] == list(options.OPTIONS)
    page = (ROOT / "docs/training/options.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `(--[\w-]+)` \| `(\w+)` \| (.*)", page, re.M)
    assert [row[:3] for row in rows] == [(name, each.flag, each.variable) for name, each in options.OPTIONS.items()]
    for name, _, _, values in rows:
        assert all(f"`{word}`" in values for word in options.OPTIONS[name].words), name


@pytest.mark.parametrize(
    ("chosen", "texts"),
    [
        (Options(follow=True), {"follow": "on"}),
        (Options(follow=False), {"follow": "off"}),
        (Options(numa_nodes=" 0, 0, 1"), {"numa_nodes": "0,0,1"}),
    ],
)
def test_python_values_as_text(chosen, texts):
    assert option_texts(chosen) == texts


def test_what_a_wrapper_hands_down_reads_back(monkeypatch):
    monkeypatch.setenv("NEMO_NUMA_HANDOFF", "")
    handed = Handoff({"numa_nodes": "0000:18:00.0=0", "cpus": "exclusive"}, {"memory": "host"}, "slurm/0/0")
    handed.export()
    assert Handoff.read(os.environ) == handed
