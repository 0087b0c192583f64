"""One cleaning of pasted text, and one way to open a file, for every reader."""

import bz2
import gzip
import json
import lzma
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nemo_numa._captures.reader import read_topology
from nemo_numa._files.inputs import MIB, read_text
from nemo_numa._files.pasted import clean_paste
from nemo_numa._logs.log_stream import LogStream
from nemo_numa._rank.errors import InputError
from tests.captures.samples import CAPTURE, HWLOC, NCCL, SMI, saved
from tests.rank.plan.models import refusal

POD = "kind: Pod\nmetadata:\n  name: café\nspec:\n  containers:\n  - name: a\n"


def prefixed(prefix):
    return lambda text: "".join(f"{prefix}{line}\n" for line in text.splitlines())


def below(line):
    return lambda text: f"{line}\n{text}"


PASTES = {
    "srun": prefixed("0: "),
    "srun, padded": prefixed("  7: "),
    "kubectl logs": prefixed("[pod/job-0/node] "),
    "kubectl logs with times": prefixed("[pod/job-0/node] 2026-01-01T00:00:00.123456789Z "),
    "torchrun": prefixed("[default0]:"),
    "torchrun under srun": prefixed("3: [default0]:"),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "tput colours": lambda text: "".join(f"\x1b[1m{line}\x1b(B\x1b[m\n" for line in text.splitlines()),
    "kubectl's warning": below("Warning: v1 Endpoints is deprecated in v1.33+"),
    "all of them": lambda text: "srun: job 7 queued\n" + prefixed("0: ")(f"Warning: old\n{text}"),
}


# Each topology reader finds its own start and end, so a topology may also stand between prompts.
TOPOLOGY_PASTES = PASTES | {
    "prompt": below("$ cat a"),
    "Debian's prompt": lambda text: f"\x1b]0;me@box: ~\a(venv) me@box:~/x$ cat a\n{text}me@box:~/x$ ",
    "Red Hat's prompt": below("[root@box ~]# cat a"),
    "PowerShell's prompt": below("PS C:\\Users\\me> type a"),
    "prompt above srun": lambda text: "$ srun -l cat a\n" + prefixed("0: ")(text),
}


@pytest.mark.parametrize("paste", TOPOLOGY_PASTES)
@pytest.mark.parametrize("sample", [CAPTURE, HWLOC, NCCL, SMI], ids=lambda sample: sample.name)
def test_a_pasted_topology_is_the_same_machine(tmp_path, sample, paste):
    path = saved(tmp_path, TOPOLOGY_PASTES[paste](sample.read_text()))
    assert read_topology(str(path)) == read_topology(str(sample))


@pytest.mark.parametrize("paste", PASTES)
def test_a_pasted_document_is_the_same_text(tmp_path, paste):
    assert read_text(str(saved(tmp_path, PASTES[paste](POD))), MIB).strip("\n") == POD.strip()


def test_lines_keep_their_numbers():
    assert clean_paste("srun: queued\nWarning: old\n0: a: 1\n0:\n0: b: 2\n") == "\n\na: 1\n\nb: 2\n"


def test_the_mixed_lines_of_two_tasks_are_taken_apart(tmp_path):
    def twice(sample):
        return str(saved(tmp_path, "".join(f"0: {line}\n1: {line}\n" for line in sample.read_text().splitlines())))

    assert read_topology(twice(SMI)) == read_topology(str(SMI))
    assert refusal(read_topology, twice(CAPTURE)).code == "several-machines"


LOOKALIKES = st.sampled_from(["$ ls", "Warning: x", "0: a", "[default0]:a", "me@box:~$ ls", "```", "srun: a", "0"])
VALUES = st.lists(LOOKALIKES, min_size=1, max_size=20).map("\n".join)


@given(st.dictionaries(LOOKALIKES | st.integers(0, 99), VALUES), st.sampled_from([None, "|", "'"]))
def test_a_good_document_is_left_as_it_is(data, style):
    document = {"data": data, "kind": "ConfigMap"}
    for text in (yaml.safe_dump(document, default_style=style), json.dumps(document, indent=0)):
        assert clean_paste(text) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_encoding(tmp_path, encoding):
    assert read_text(str(saved(tmp_path, POD.encode(encoding))), MIB) == POD
    underlined = SMI.read_text().replace("\tGPU0", "\t\x1b[4mGPU0", 1).replace(" ID", " ID\x1b[0m", 1)
    assert read_text(str(saved(tmp_path, underlined.encode(encoding))), MIB) == SMI.read_text()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_every_reader_unpacks_and_sees_a_cut(tmp_path, compress):
    text = SMI.read_text()
    path = str(saved(tmp_path, compress(text.encode())))
    assert read_text(path, MIB) == text
    assert read_topology(path) == read_topology(str(SMI))
    assert list(LogStream(path).lines()) == [line for line in text.splitlines() if line]

    saved(tmp_path, compress(text.encode())[:-4])
    assert refusal(read_text, path, MIB).code == "damaged-gzip"
    assert refusal(read_topology, path).code == "bad-file"
    log = LogStream(path)
    list(log.lines())
    assert log.damage.code == "damaged-gzip"


def test_the_content_tells_the_compression_and_the_suffix_does_not(tmp_path):
    for name, content in {"plain.gz": POD.encode(), "packed.xz": gzip.compress(POD.encode())}.items():
        (tmp_path / name).write_bytes(content)
        assert read_text(str(tmp_path / name), MIB) == POD


def test_the_limit_counts_unpacked_bytes(tmp_path):
    assert refusal(read_text, str(saved(tmp_path, gzip.compress(b"a" * 3 * MIB))), MIB).code == "file-too-large"


@pytest.mark.parametrize("read", [read_topology, lambda path: read_text(path, MIB), lambda p: [*LogStream(p).lines()]])
def test_closed_standard_input(monkeypatch, read):
    monkeypatch.setattr(sys, "stdin", None)  # As Python starts under `<&-`.
    with pytest.raises(InputError, match="cannot read standard input: it is closed"):
        read("-")
