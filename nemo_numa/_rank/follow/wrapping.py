"""Running our code after a library's function, without changing what that function does for the program."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

from ..bind.decision import Event, Kind
from ..errors import Notice, raise_if_from_program
from .process import current_binding

P = ParamSpec("P")

# Has an entry for each wrapped call that is under way. `set_device(3)` starts CUDA before it selects the GPU, and a
# guess at that moment could only be undone a moment later.
calls_under_way: list[str] = []


def report(kind: Kind, gpus: tuple[int, ...] = (), *, is_silent: bool = False) -> None:
    binding = current_binding()
    binding.handle(Event(binding.hook, kind, gpus, group_size(), is_silent))


def group_size() -> int:
    """The size of torch's default process group, or 1 if there is none."""
    distributed = sys.modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)
    return int(distributed.get_world_size()) if distributed and is_initialized and is_initialized() else 1


def guarded(function: Callable[P, None]) -> Callable[P, None]:
    """A fault of ours in `function` becomes a warning, and never reaches the program."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> None:
        try:
            function(*arguments, **keywords)
        except Exception as error:
            raise_if_from_program(error)
            cause = f"the process stays where it is, because following it failed with {error!r}"
            binding = current_binding()
            binding.placer.warn(binding.view.given, Notice("internal", cause, "report it as a fault"))

    return call


def is_compiling() -> bool:
    """`torch_hooks` replaces this with torch's own function."""
    return False


def after_each_call(owner: object, name: str, notify: Callable[..., None]) -> bool:
    """Have `notify(result, *arguments)` called after a module's or class's function. False if there is no such."""
    original = getattr(owner, name, None)
    if original is None or hasattr(original, "watches_for_nemo_numa"):
        return original is not None
    notify_safely = guarded(notify)

    @functools.wraps(original)
    def call_then_notify(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling():  # Anything more would break the graph that torch.compile is building.
            return original(*arguments, **keywords)
        calls_under_way.append(name)
        try:
            result = original(*arguments, **keywords)
        finally:
            calls_under_way.pop()
        notify_safely(result, *arguments)
        return result

    vars(call_then_notify)["watches_for_nemo_numa"] = True
    setattr(owner, name, call_then_notify)
    return True
