"""Bad files, each with the words that its refusal must hold. scripts/bench-plan times the same ones."""

import bz2
import gzip
import json

from nemo_numa._files.inputs import MIB
from tests.captures.samples import CAPTURE, HWLOC, NCCL, SMI, member

ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


def bomb(compress, start=b""):
    """A gigabyte of zeros. Both formats allow one stream to follow another."""
    return compress(start) + compress(bytes(MIB)) * 1024


def huge_member():
    return member("sys/big", size=1024 * MIB).tobuf()


def capture_with(**fields):
    return json.dumps({**json.loads(CAPTURE.read_text()), **fields})


BAD_FILES = {
    "empty": (lambda: b"", "is empty"),
    "blank": (lambda: b" \r\n\n", "is empty"),
    "binary": (lambda: b"\x7fELF" + bytes(range(256)), "not a text file"),
    "prose": (lambda: "available: 2 nodes (0-1)\n", "no topology format"),
    "zip": (lambda: b"PK\x03\x04" + bytes(99), "not a text file"),
    "a plan": (lambda: '{"schema": 1, "ranks": []}', "no capture"),
    "nvidia-smi -q -x": (lambda: "<nvidia_smi_log><gpu/></nvidia_smi_log>", "lacks the NUMA nodes"),
    "two documents": (lambda: NCCL.read_text() * 2, "XML is damaged"),
    "expanding entities": (lambda: f'<!DOCTYPE system [<!ENTITY e0 "x">{ENTITIES}]><system>&e9;</system>', "entities"),
    "external entity": (lambda: '<!DOCTYPE system [<!ENTITY e SYSTEM "beside.txt">]><system>&e;</system>', "entities"),
    "huge range in text": (lambda: SMI.read_text().replace("0-15", "0-99999999999"), "99999999999"),
    "huge range in a capture": (lambda: CAPTURE.read_text().replace("0-31", "0-99999999999"), "99999999999"),
    "huge mask": (lambda: HWLOC.read_text().replace("0x000000ff", "0xff" + "," * 9999), "at most 16384 bits"),
    "many large sets": (lambda: capture_with(cores=[f"{low}-16383" for low in range(9999)]), "CPU sets"),
    "many GPUs": (lambda: capture_with(gpus=[{}] * 9999), "limit of 256"),
    "deep XML": (lambda: "<system>" + "<cpu>" * 9999 + "</cpu>" * 9999 + "</system>", "limit of 64"),
    "wide XML": (lambda: "<system>" + "<cpu/>" * MIB + "</system>", "XML tags"),
    "deep JSON": (lambda: '{"a":' * 99_999, "JSON is damaged"),
    "wide JSON": (lambda: '{"a":[' + "{}," * MIB + "{}]}", "JSON objects"),
    "many tables": (lambda: "GPU0 CPU Affinity\nGPU0 X 0-3\n" * 40_000, "tables"),
    "many lines": (lambda: "GPU0 GPU1\n" * 500_000, "lines"),
    "long text": (lambda: b"a" * 9 * MIB, "limit of 8 MiB"),
    "many entries": (lambda: gzip.compress(member("sys/a").tobuf() * 1024) * 120, "tar headers"),
    "gzip bomb": (lambda: bomb(gzip.compress), "limit of 8 MiB"),
    "tar.gz bomb": (lambda: bomb(gzip.compress, huge_member()), "limit of 128 MiB"),
    "tar.bz2 bomb": (lambda: bomb(bz2.compress, huge_member()), "limit of 128 MiB"),
}
