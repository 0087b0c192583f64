"""Recognises the format of a topology file by its content, and hands the file to that format's reader.

The readers' messages call the file "it". `read_topology` puts the file's name first: "host.xml: it lacks ...".
"""

import itertools
import os
import re
from collections.abc import Callable

from nemo_numa._captures import bounds, xml_document
from nemo_numa._captures.archives import Archive, is_tar, is_ttar, read_tar, read_ttar
from nemo_numa._captures.copied_tree import Directory, LeavesCopy
from nemo_numa._captures.hwloc_xml import read_hwloc
from nemo_numa._captures.nccl_xml import read_nccl
from nemo_numa._captures.smi_topo import read_smi_topo
from nemo_numa._captures.sysfs_copy import read_sysfs_copy
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks
from nemo_numa._files import inputs
from nemo_numa._rank.errors import InputError, NumaError

_FORMATS = (
    "give a `nemo-numa capture`, a sysfs or KFD directory or tarball, hwloc XML (`lstopo host.xml`), NCCL topology "
    "XML or the output of `nvidia-smi topo -m`"
)
_TOO_LARGE = f"check that it is the right file, or {USE_A_CAPTURE}"
_SMI_MATRIX = re.compile(r"GPU0\W{0,200}(?:GPU1|NIC0|X)(?:\b|[A-Z]{3})")
_SMI_QUERY = re.compile(r"<nvidia_smi_log\b|=NVSMI LOG=")
_SMI_FAILURE = re.compile(
    r"Failed to run topology matrix|NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found"
    r"|Unable to determine the device handle|nvidia-smi: (?:command )?not found"
)
_XML_READERS: dict[str, Callable[[xml_document.Element], Topology]] = {"topology": read_hwloc, "system": read_nccl}
_XML_ROOT = re.compile(rf"<({'|'.join(_XML_READERS)})(?:\s+[\w:]+\s*=|\s*/?>)")


def read_topology(path: str) -> Topology:
    """Read a file, a directory, or standard input for `-`. Whatever is wrong with it is an InputError."""
    try:
        topology = _read(path)
        bounds.check_machine(topology.machine)
        return topology
    except OSError as error:
        raise inputs.unreadable(path, error) from None
    except NumaError as error:
        if error.code == "unreadable-file":  # This error names the file already.
            raise
        code, cause, remedy = error.args
    except (ValueError, inputs.DamagedPacking) as error:
        code, cause, remedy = "bad-file", str(error), "copy or save it again, whole and unedited"
    except bounds.PastLimit as error:
        code, cause, remedy = "file-too-large", str(error), _TOO_LARGE
    except LeavesCopy as error:
        code, cause, remedy = "unsafe-link", str(error), f"copy /sys with its links unchanged, or {USE_A_CAPTURE}"
    raise InputError(code, f"{inputs.display_name(path)}: {cause}", remedy)


def _read(path: str) -> Topology:
    if path != "-" and os.path.isdir(path):
        return read_sysfs_copy(Directory(path))
    blocks = inputs.read_blocks(path)
    start = next(blocks, b"")
    content = itertools.chain([start], blocks)
    if is_tar(start):
        data = inputs.join_blocks(content, bounds.FILE_BYTES, "the unpacked tarball", _TOO_LARGE)
        return _read_archive(read_tar(data))
    data = inputs.join_blocks(content, bounds.TEXT_BYTES, "the file, which is not a tarball,", _TOO_LARGE)
    if is_ttar(data):
        return _read_archive(read_ttar(data))
    return _read_text(inputs.decode_text(data, "it"))


def _read_text(text: str) -> Topology:
    if _SMI_QUERY.search(text):
        what = "the NUMA nodes, their CPUs and the GPUs' locality, which `nvidia-smi -q` does not print"
        raise lacks(what, f"use the output of `nvidia-smi topo -m`, or {USE_A_CAPTURE}")
    if root := _XML_ROOT.search(text):
        return _XML_READERS[root[1]](xml_document.parse(text, root[1]))
    if _SMI_MATRIX.search(text):
        try:
            return read_smi_topo(text)
        except (ValueError, InputError):
            _refuse_smi_failure(text)  # nvidia-smi may fail halfway through its table.
            raise
    # Importing the capture's schema takes longer than reading a file of any other format.
    from nemo_numa._captures import capture_read

    if found := capture_read.OBJECT_START.search(text):  # A prompt or a code fence may come first.
        return capture_read.read_capture(text[found.start() :])
    _refuse_smi_failure(text)
    cause = "it is in no topology format that can be read, or its start is cut off"
    raise InputError("unknown-format", cause, _FORMATS)


def _refuse_smi_failure(text: str) -> None:
    if failure := _SMI_FAILURE.search(text):
        cause = f'it holds no whole table, because nvidia-smi itself failed ("{failure[0]}")'
        raise InputError("missing-data", cause, f"{USE_A_CAPTURE}. A capture needs no nvidia-smi")


def _read_archive(archive: Archive) -> Topology:
    topology = read_sysfs_copy(archive)  # An error about missing data helps more than one about a stray link.
    if archive.link_out:
        raise archive.link_out
    return topology
