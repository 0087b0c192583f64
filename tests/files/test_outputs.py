import resource

import pytest

from nemo_numa._files.outputs import save_files
from nemo_numa._rank.errors import InputError


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_all_the_files_are_written(tmp_path):
    (tmp_path / "a").write_text("old")
    save_files({tmp_path / "a": "new", tmp_path / "b": "néw"})
    assert contents(tmp_path) == {"a": "new", "b": "néw"}


def test_a_write_that_fails_midway_changes_no_file(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(InputError, match="/b: File too large"):
            save_files({tmp_path / "a": "new", tmp_path / "fresh": "new", tmp_path / "b": "new" * 100})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_a_folder_in_a_files_place_changes_no_file(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "b").mkdir()
    with pytest.raises(InputError, match="/b: Is a directory"):
        save_files({tmp_path / "a": "new", tmp_path / "b": "new"})
    assert contents(tmp_path) == {"a": "old"}
