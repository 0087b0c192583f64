"""The commands in the page on planning work, and print what the page shows."""

import shutil

import pytest

from tests.captures.samples import CAPTURE, HWLOC, SMI
from tests.support.docs import examples, run_examples, run_shell


@pytest.fixture
def folder(tmp_path):
    for name, sample in {"host.json": CAPTURE, "host.xml": HWLOC, "topo.txt": SMI}.items():
        shutil.copy(sample, tmp_path / name)
    return tmp_path


def test_examples(folder):
    assert run_examples("training/plan.md", folder)


def test_transcripts(folder):
    transcripts = examples("training/plan.md", "console")
    assert transcripts
    for transcript in transcripts:
        script, *shown = transcript.removeprefix("$ ").splitlines()
        assert [line.rstrip() for line in run_shell(script, folder).splitlines()] == shown
