"""One thing that is wrong, and what to do about it."""

from typing import Literal

from msgspec import Struct

# Nothing runs; one setting or arm does not; or all runs, and may mislead or fail.
Effect = Literal["refused", "not run", "warning"]


class Problem(Struct, frozen=True):
    what: str
    remedy: str = ""
    effect: Effect = "warning"
    setting: str = ""
    arm: str = ""

    def __str__(self) -> str:
        return f"{self.what.rstrip('.')}. {self.remedy}" if self.remedy else self.what
