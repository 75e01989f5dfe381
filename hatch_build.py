"""Puts the notebooks, cases and recorded data into the wheel, for `stepdiff new`."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TemplateHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # the checkout itself is the template
            return
        root = Path(self.root)
        listing = runpy.run_path(str(root / "stepdiff/workflows/new/files.py"))
        for name in listing["project_files"](root):
            build_data["force_include"][str(root / name)] = f"{listing['IN_WHEEL']}/{name}"
