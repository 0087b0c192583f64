"""Removes the colours, prefixes and messages that terminals and launchers add to a document."""

import re
from collections import defaultdict

import click

_TIME = r"\d{4}-\d\d-\d\dT[\d:.+Z-]{8,30}(?:[ ]std(?:out|err)[ ][FP])?(?:[ ]|$)"
_LINE_PREFIX = re.compile(
    rf"""(?:
        [ ]{{0,5}}\d{{1,6}}:(?:[ ]|$)             # srun --label
      | \[pod/[^\]\s]{{1,400}}\][ ]?              # kubectl logs --prefix
      | \[[A-Za-z_]{{1,40}}\d{{1,6}}\]:           # torchrun --tee
      | \[[^\]\s]{{1,80}}\]<std(?:out|err)>:      # mpirun --tag-output
      | {_TIME}                                   # kubectl logs --timestamps, and the container runtime
    ){{1,4}}""",
    re.VERBOSE,
)

# What kubectl, torchrun and srun say on standard error. Inside a YAML value such a line is indented, and stays.
_LAUNCHER_MESSAGE = re.compile(r"\n(?:Warning: |Defaulted container |[IWE]\d{4} \d\d:\d\d:\d\d|srun: ).*")
_SAMPLE_LENGTH = 16_384
_MOST_PREFIXED_LINES = 1_000_000  # A longer text is left as it is, and its reader then refuses it.


def uncoloured(text: str) -> str:
    return click.unstyle(text).replace("\x1b(B", "")  # `tput sgr0` ends a colour with this code too.


def clean_paste(text: str) -> str:
    """The document alone. Lines that are no part of it turn blank, so that errors give the right line numbers."""
    text = _blank_messages(uncoloured(text))
    if _is_prefixed(text) and text.count("\n") <= _MOST_PREFIXED_LINES:
        text = _blank_messages(_without_prefixes(text))
    return text


def _blank_messages(text: str) -> str:
    # Searching for a newline is many times faster than trying ^ at each character.
    return _LAUNCHER_MESSAGE.sub("\n", "\n" + text)[1:]


def _is_prefixed(text: str) -> bool:
    """Whether the first line has a prefix or, below some banner, most lines have."""
    lines = [line for line in text[:_SAMPLE_LENGTH].split("\n") if line.strip()]
    if lines and _LINE_PREFIX.match(lines[0]):
        return True
    # An indented `0: ` may be a key of YAML.
    prefixed = [line for line in lines if _LINE_PREFIX.match(line) and not line.startswith(" ")]
    return len(prefixed) > len(lines) / 2


def _without_prefixes(text: str) -> str:
    """Tasks that print at once mix their lines, so each task's lines are put together again."""
    by_task: defaultdict[str, list[str]] = defaultdict(list)
    task = ""
    for line in text.split("\n"):
        if prefix := _LINE_PREFIX.match(line):
            task = re.sub(_TIME, "", prefix[0]).strip()
            line = line[prefix.end() :]
        by_task[task].append(line)
    return "\n".join("\n".join(lines) for lines in by_task.values())
