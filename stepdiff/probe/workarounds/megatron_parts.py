"""Keeps a run from mixing the overlay's Megatron with another one.

`megatron` is a namespace package, so Python takes a part that the overlay lacks from any other
Megatron on the path, such as a container's.
"""

import sys
from pathlib import Path

from stepdiff.probe.plan import Plan

_OTHER_PROJECTS = ("bridge", "energon")  # they share the namespace, and have their own versions
# Wheels leave this part out, and their training loop imports it only if it can be found.
_OPTIONAL = "post_training"


def hide_foreign_options(plan: Plan) -> None:
    """Make the optional import fail, as it would with no other Megatron installed."""
    if _has_part(plan, "core") and not _has_part(plan, _OPTIONAL):
        sys.modules[f"megatron.{_OPTIONAL}"] = None  # type: ignore[assignment]


def foreign_parts(plan: Plan) -> list[str]:
    """Describe each part of Megatron-LM that was imported from outside the overlay."""
    if not _has_part(plan, "core"):
        return []
    overlay = Path(plan.overlay).resolve()
    found: dict[str, str] = {}
    for name in sorted(name for name in list(sys.modules) if name.startswith("megatron.")):
        part = name.split(".")[1]
        file = getattr(sys.modules[name], "__file__", None)
        # An alias of another package's module says nothing about where Megatron came from.
        if part in _OTHER_PROJECTS or not file or "megatron" not in Path(file).parts:
            continue
        if not Path(file).resolve().is_relative_to(overlay):
            found.setdefault(part, f"{name} was imported from {file}")
    return list(found.values())


def _has_part(plan: Plan, part: str) -> bool:
    return bool(plan.overlay) and Path(plan.overlay, "megatron", part).is_dir()
