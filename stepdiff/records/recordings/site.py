"""Names for code that stay the same across installs, releases and machines."""

from typing import Literal, NamedTuple

# "program" is all that a ledger may blame: Megatron, other packages, scripts.
FileKind = Literal["program", "torch", "standard library", "builtin", "probe"]


class Site(str):
    """`path/in/package.py:function`, or a label in parentheses for what is no code."""

    __slots__ = ()

    @property
    def is_code(self) -> bool:
        return not self.startswith("(")

    @property
    def path(self) -> str:
        return self.rpartition(":")[0]

    @property
    def function(self) -> str:
        return self.rpartition(":")[2]

    @property
    def short(self) -> str:
        """The site with only its file's name, as Megatron's paths are wider than a table."""
        if not self.path.endswith(".py"):
            return str(self)
        folders = 2 if self.path.endswith(("/__init__.py", "/utils.py")) else 1
        return f"{'/'.join(self.path.split('/')[-folders:])}:{self.function}"


class Frame(NamedTuple):
    path: str
    function: str
    origin: FileKind

    @property
    def site(self) -> Site:
        return Site(f"{self.path}:{self.function}")
