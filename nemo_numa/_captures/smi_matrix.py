"""Finds the table of `nvidia-smi topo -m` in pasted text, and splits it into cells. `smi_topo` interprets them."""

import itertools
import re
from dataclasses import dataclass

from nemo_numa._captures import bounds
from nemo_numa._captures.topology import lacks
from nemo_numa._rank.errors import InputError

CPUS, NODES, GPU_NODE = "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"

_GPU = re.compile(r"GPU\d{1,4}")
_COLUMN = re.compile(r"CPU Affinity|NUMA Affinity|GPU NUMA ID|\S+", re.IGNORECASE)
_LINK = re.compile(r"X|[A-Z][A-Z0-9]{1,5}")
_LEGEND = re.compile(r"\b(NIC\d{1,4}) ?:\s+(\S+)\s*$")
# A colour code whose escape character was dropped, or shown, on the way.
_BROKEN_COLOUR_CODE = re.compile(r"(?:\^\[|\\e|\\033|\\x1b|[␛\ufffd])?\[\d{1,2}m")
# What Markdown, word processors and web pages do to the characters.
_PLAIN = str.maketrans({"\u2013": "-", "\u2011": "-", "\u2212": "-", "│": "|"} | dict.fromkeys('*`\\"\u200b\ufeff'))
# A paste can lose its tabs. The cells can be split again wherever no digit meets a digit, as in SYSPIX0-15.
_JOINED_HEADING = re.compile(r"(?<=[\w>])(?=GPU\d|NIC\d|mlx\d_|CPU Affinity|NUMA Affinity|GPU NUMA ID)")
_CELL = re.compile(r"GPU\d{1,4}|NV\d\d?(?![\d,-])|SYS|NODE|PHB|PXB|PIX|SOC|X|N/A|\d[\d,-]*")
_LINE_LENGTH = 16_384
_BLANK_CELL = 12  # Columns between two cells, where one step of a tab is at most 8.


@dataclass(frozen=True)
class Row:
    """One GPU."""

    name: str
    nic_links: dict[str, str]  # By NIC: its name, or the header's NIC0 if there is no legend.
    gpu_links: dict[str, str]  # By the other GPU's name.
    affinities: dict[str, str]  # By column, without the blank and N/A ones.


def read_matrix(text: str) -> list[Row]:
    bounds.check_count(text.count("\n"), bounds.ITEMS, "lines")
    lines = []
    for number, line in enumerate(_BROKEN_COLOUR_CODE.sub("", text).split("\n"), 1):
        if ("GPU" in line or "NIC" in line) and len(line) < _LINE_LENGTH:
            lines.append((number, _JOINED_HEADING.sub(" ", _with_tabs_for_bars(line))))
    # Other tables, such as that of `topo -p2p`, have no affinities.
    starts = [place for place, (_, line) in enumerate(lines) if _is_header(_single_spaced(line).lower())]
    bounds.check_count(len(starts), bounds.TABLES, "tables")
    if not starts:
        raise lacks(f"the {CPUS} column", "paste all of the output of `nvidia-smi topo -m`, without wrapping its lines")
    # A header that is quoted again, above its table or within it, starts no new table.
    spans = itertools.pairwise([*starts, len(lines)])
    starts = [start for start, end in spans if _has_first_row(lines[start + 1 : end])] or starts[:1]
    tables = [_table(lines[start:end]) for start, end in itertools.pairwise([*starts, len(lines)])]
    if any(table != tables[0] for table in tables):
        raise InputError("several-machines", f"it holds {len(tables)} tables that differ", "keep one of them")
    return tables[0]


def _with_tabs_for_bars(line: str) -> str:
    line = line.translate(_PLAIN)
    return "\t".join(cell.strip() for cell in line.split("|")) if line.count("|") > 2 else line


def _single_spaced(line: str) -> str:
    return " ".join(line.split())


def _is_header(line: str) -> bool:
    """A sentence that merely mentions a column is not a header."""
    devices, found, rest = line.partition(CPUS.lower())
    return bool(found and _GPU.search(devices.upper())) and (not rest or rest.startswith(f" {NODES.lower()}"))


def _has_first_row(lines: list[tuple[int, str]]) -> bool:
    return any(_cells(line)[:2] == ["GPU0", "X"] for _, line in lines if "GPU0" in line)


def _cells(line: str) -> list[str]:
    cells: list[str] = []
    for word in line.split():
        parts = _CELL.findall(word)
        cells += parts if "".join(parts) == word else [word]
    return _from_first_gpu(cells)


def _table(lines: list[tuple[int, str]]) -> list[Row]:
    """Rows are split at white space, since pasting turns tabs into any number of spaces."""
    devices, affinities = _columns(*lines[0])
    gpus = [name for name in devices if _GPU.fullmatch(name)]
    bounds.check_count(len(gpus), bounds.GPUS, "GPUs")
    bounds.check_count(len(devices) - len(gpus), bounds.PORTS, "NIC ports")
    names = _nic_names([name for name in devices if name not in gpus], [line for _, line in lines])

    rows: dict[str, Row] = {}
    for number, line in lines[1:]:
        name, *cells = _cells(line) or [""]
        if "X" not in cells or name in rows:
            continue
        links = dict(zip(devices, cells, strict=False))
        if links.get(name) != "X" or len(links) < len(devices) or not all(map(_LINK.fullmatch, links.values())):
            cause = "it is cut short or wrapped, or its numbers have run together"
            raise ValueError(f"line {number}, the row of {name}, does not match the header: {cause}")
        values = _affinities(f"line {number}, the row of {name},", line, cells[len(devices) :], affinities)
        nic_links = {nic: links[column] for column, nic in names.items()}
        rows[name] = Row(name, nic_links, {gpu: links[gpu] for gpu in gpus}, values)
    if missing := [name for name in gpus if name not in rows]:
        raise ValueError(f"the table is cut short: it has no whole row for {missing[0]}")
    return [rows[name] for name in sorted(gpus, key=lambda name: int(name[3:]))]


def _columns(number: int, header: str) -> tuple[list[str], list[str]]:
    """The columns of devices, and those of affinities. Older drivers print only the first one or two of these."""
    usual = [CPUS, NODES, GPU_NODE]
    spellings = {name.lower(): name for name in usual}
    columns = [spellings.get(name.lower(), name) for name in _from_first_gpu(_COLUMN.findall(_single_spaced(header)))]
    if columns[: len(columns) // 2] * 2 == columns:  # Pasted twice on one line.
        columns = columns[: len(columns) // 2]
    if CPUS not in columns or len(set(columns)) < len(columns):
        raise ValueError(f"line {number}, the table's header, is garbled")
    split = columns.index(CPUS)
    devices, affinities = columns[:split], columns[split:]
    if affinities[: len(usual)] != usual[: len(affinities)]:
        raise ValueError(f"line {number}, the table's header, is cut short or wrapped after {CPUS}")
    return devices, affinities


def _from_first_gpu(words: list[str]) -> list[str]:
    """Drops what comes before the first GPU's name, such as a quotation mark or a bullet."""
    return list(itertools.dropwhile(lambda word: not _GPU.fullmatch(word), words))


def _affinities(place: str, line: str, values: list[str], columns: list[str]) -> dict[str, str]:
    """Splitting at white space loses blank cells, so a short row has them put back."""
    lost_its_tabs = _cells(line) != _from_first_gpu(line.split())  # Then a short row may have two numbers as one.
    if 0 < len(values) < len(columns) and not lost_its_tabs:
        if _starts_with_blank(line, len(values)):  # No CPU beside the GPU is in nvidia-smi's own cpuset.
            values = ["", *values]
        if values[-1] == "N/A" and not values[0].isdigit():  # The driver knows no node, and leaves a blank.
            values = values + ["N/A"] * (len(columns) - len(values))
    if len(values) != len(columns):
        cause = "a cell is blank or cut off, or two have run together"
        raise ValueError(f"{place} has {len(values)} values for the columns {', '.join(columns)}: {cause}")
    return {column: value for column, value in zip(columns, values, strict=True) if value not in ("", "N/A")}


def _starts_with_blank(line: str, values: int) -> bool:
    """Whether there is a blank cell before the last `values` words."""
    words = list(re.finditer(r"\S+", line))
    link, first = words[-values - 1], words[-values]
    gap = line[link.end() : first.start()]
    return gap.count("\t") > 1 if "\t" in gap else len(gap) >= _BLANK_CELL


def _nic_names(columns: list[str], lines: list[str]) -> dict[str, str]:
    """Older drivers put the names in the header, and newer ones in a legend."""
    legend = {found[1]: found[2] for line in lines if (found := _LEGEND.search(line))}
    names = {column: legend.get(column, column) for column in columns}
    if legend and (not legend.keys() >= set(columns) or len(set(names.values())) < len(names)):
        raise ValueError("its NIC legend is cut short")
    return names
