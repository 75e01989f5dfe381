"""Lists the files that `stepdiff new` copies. The wheel's build reads this list too."""

from pathlib import Path

IN_WHEEL = "stepdiff/template"
_PARTS = (
    ".gitignore",
    "Makefile",
    "requirements.txt",
    "run_all.ipynb",
    "notebooks",
    "cases",
    "data",
    "env",
    "docs",
)


def project_files(root: Path) -> list[Path]:
    """List the files relative to `root`, without this machine's runs and tools' leftovers."""
    found = (path for part in _PARTS for path in (root / part, *(root / part).rglob("*")))
    names = (path.relative_to(root) for path in found if path.is_file())
    return sorted(
        name
        for name in names
        if not name.is_relative_to("data/local")
        and not any(part.startswith((".", "__pycache__")) for part in name.parts[1:])
    )
