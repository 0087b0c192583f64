"""Changing a module once a program imports it, without importing it ourselves."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def call_after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """`name` is a module within a package."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _CallbackFinder(name, callback))


@dataclass
class _CallbackFinder:
    name: str
    callback: Callable[[ModuleType], None]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == self.name else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_call(module: ModuleType) -> None:
                load(module)
                if module.__name__ == self.name:  # The modules of a zip share one loader.
                    self.callback(module)

            spec.loader.exec_module = load_and_call  # type: ignore[method-assign]
        return spec
