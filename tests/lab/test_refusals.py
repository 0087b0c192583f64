"""What is refused before gcloud or a builder has run. Neither is on PATH here."""

import pytest

from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("words", "code", "named"),
    [
        ("lab create", "cannot-start", "gcloud"),
        ("lab create --name ../other", "invalid-option", "--name"),
        ("lab create --zone US_Central", "invalid-option", "--zone"),
        ("lab create --machine-type=--help", "invalid-option", "--machine-type"),
        ("lab create --project p --gpu-type v100", "invalid-option", "a100"),
        ("lab create --project p --yes", "invalid-option", "--gpu-type a100"),
        ("lab create --hours 0", "invalid-option", "--hours"),
        ("lab create --hours nan", "invalid-option", "--hours"),
        ("lab status", "no-lab", "lab create"),
        ("lab delete --yes", "no-lab", "--name"),
        ("images --registry https://example.com/me", "invalid-option", "HOST/FOLDER"),
        ("images --registry example.com/me", "cannot-start", "buildah"),
    ],
)
def test_it_is_refused(words, code, named):
    result = cluster_command(*words.split())
    assert result.returncode == 2
    for word in (f"(code={code})", "Remedy:", named):
        assert word in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("text", ["{", "[]", '{"name": "nemo-numa-lab"}'])
def test_a_damaged_record_is_named_and_kept(tmp_path, text):
    record = tmp_path / "nemo-numa" / "labs" / "nemo-numa-lab" / "lab.json"
    record.parent.mkdir(parents=True)
    record.write_text(text)
    assert_one_clear_line(cluster_command("lab", "delete", "--yes"), 2, str(record), "invalid-object")
    assert record.exists()


@pytest.mark.parametrize("words", ["lab", "lab create", "lab status", "lab delete", "images"])
def test_the_help_says_experimental(words):
    assert "(experimental)" in cluster_command(*words.split(), "--help").stdout
