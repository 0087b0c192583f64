"""The child process in which `check` tries one rank, and the lines in which it gives the outcome."""

import json
import os
import re
import signal
import sys
from typing import Any

from nemo_numa._commands.plan.plan import ONLY_RANK
from nemo_numa._rank.bind.binding import Binding
from nemo_numa._rank.bind.decision import STATED, Asker, Event, Kind
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.handoff import Handoff
from nemo_numa._rank.variables import FLAG

_PIECE = 500  # srun mixes its tasks' lines where they are longer than 1024 bytes.


def command(arguments: dict[str, str], rank_variable: str, seconds: int) -> list[str]:
    """The trial finds its local rank in `rank_variable`, and dies by SIGALRM after `seconds`."""
    return [sys.executable, "-m", "nemo_numa._commands.check.trial", json.dumps(arguments), rank_variable, str(seconds)]


def outcome_in(output: str, local_rank: int) -> dict[str, Any] | None:
    try:
        return dict(json.loads("".join(re.findall(rf"outcome {local_rank} <(.*)>", output))))
    except ValueError:
        return None


def _try_binding(arguments: dict[str, str]) -> dict[str, object]:
    """Bind as a rank does that starts, and then gives its local rank's GPUs a model."""
    os.environ.pop(FLAG, None)  # `check` warns of a flag that is off, and tries the ranks all the same.
    handoff = Handoff({**arguments, "on_error": "fail"})
    binding = Binding(handoff, Asker.HOOK, dict(os.environ), frozenset(os.sched_getaffinity(0)))
    try:
        binding.handle(Event(Asker.BIND, Kind.START))
        if binding.record:
            binding.handle(Event(Asker.BIND, Kind.USE, binding.record.placement.gpu_indices))
        else:
            binding.handle(Event(Asker.BIND, Kind.STATE, (0,)))
    except NumaError as error:
        return {"error": error.args}
    assert binding.record
    placement = binding.record.placement
    notices = [notice.args for notice in binding.placer.warnings]
    if placement.gpu_from == STATED and placement.gpu_indices and binding.state.role.sees_several_nodes:
        notices.append(ONLY_RANK.args)
    return {"record": str(binding.record), "notices": notices}


def _main(arguments: str, rank_variable: str, seconds: str) -> None:
    signal.alarm(int(seconds))
    text = json.dumps(_try_binding(json.loads(arguments)))
    for start in range(0, len(text), _PIECE):
        os.write(1, f"outcome {os.environ[rank_variable]} <{text[start : start + _PIECE]}>\n".encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
