"""Acts on a module when the unmodified training script gets round to importing it."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


class _Watcher:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = defaultdict(list)
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            for action in self.actions.pop(module.__name__, []):
                action(module)

        loader.exec_module = execute_then_act
        return spec


_watcher = _Watcher()


def after_import(name: str, action: Action) -> None:
    """Call `action(module)` once `name` is imported, before its importer sees it."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions[name].append(action)
