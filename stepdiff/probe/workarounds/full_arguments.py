"""Runs Megatron's own checks on the full-size arguments that a small setting was shrunk from.

Shrinking drops flags and changes sizes, and would hide that a version refuses the real ones.
"""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch

from stepdiff.probe.hooks.imports import after_import
from stepdiff.probe.plan import Plan

# Megatron's configuration looks for these kernels themselves, not for a version that has them.
_KERNEL_SWITCHES = ("apply_rope_fusion", "moe_permute_fusion")
_HOPPER = (9, 0)


def install(plan: Plan) -> None:
    after_import("megatron.training.arguments", _Checker(plan).step_in)


class _Checker:
    """Checks the full arguments just before the script checks its own, with the script's parser.

    A refusal is raised as it is, and so ends the run in Megatron's words.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.parse_again: Callable[[], Any] | None = None

    def step_in(self, arguments: Any) -> None:
        self.arguments = arguments
        self.parse, self.validate = arguments.parse_args, arguments.validate_args
        arguments.parse_args, arguments.validate_args = self.remember_how, self.validate_both

    def remember_how(self, *args: Any, **kwargs: Any) -> Any:
        self.parse_again = functools.partial(self.parse, *args, **kwargs)
        return self.parse(*args, **kwargs)

    def validate_both(self, small: Any, *args: Any, **kwargs: Any) -> Any:
        if parse_again := self.parse_again:
            self.parse_again = None
            self.check(lambda: self.validate(parse_again(), *args, **kwargs))
        return self.validate(small, *args, **kwargs)

    def check(self, parse_and_validate: Callable[[], Any]) -> None:
        note = "Megatron's checks of the full arguments, as if on Hopper with Transformer Engine"
        self.plan.stand_ins.append(note)
        printed = io.StringIO()  # the log must list one set of arguments: those that ran
        try:
            with _as_at_full_size(self.plan), contextlib.redirect_stdout(printed):
                full = parse_and_validate()
                vars(full).update(dict.fromkeys(_KERNEL_SWITCHES, False))
                self.arguments.core_transformer_config_from_args(full)
        except (ImportError, OSError) as missing:  # this machine's lack, and no refusal
            self.plan.stand_ins.append(f"those checks cut short by {type(missing).__name__}")
        except BaseException:
            print(f"{printed.getvalue()}Megatron refuses the arguments at full size:", flush=True)
            raise


@contextlib.contextmanager
def _as_at_full_size(plan: Plan) -> Iterator[None]:
    utils: Any = sys.modules["megatron.core.utils"]
    with (
        patch.object(sys, "argv", [sys.argv[0], *plan.full_args]),
        patch.dict(os.environ, WORLD_SIZE=str(plan.full_ranks)),
        patch.object(torch.cuda, "get_device_capability", return_value=_HOPPER),
        patch.object(utils, "_te_version", utils.PkgVersion("99"), create=True),
    ):
        yield
