"""Commands that work when they are pasted in the project's folder."""

import os
import shlex
from itertools import takewhile
from pathlib import Path

from stepdiff.case import Case, Request
from stepdiff.case.request import VERSION_PARAMETERS
from stepdiff.case.versions import is_checkout, public_name

# `make report` installs stepdiff in an environment of its own, which this puts on the path.
PATH_COMMAND = 'PATH="$PWD/$(env/setup.sh):$PATH"'


def report_command(case: Case, request: Request) -> str:
    moved = (f" -r {name} {version}" for name, version in _versions(request).items())
    return f'make report ARGS="-r cases {shlex.quote(case.name)}{"".join(moved)} -r depth full"'


def run_command(case: Case, request: Request, world: str, setting: str) -> str:
    where = f"--world {world} --setting {setting}"
    return f"{case_command('run', case, request)} {where} --depth full"


def explain_command(case: Case, request: Request, question: str) -> str:
    on = "" if question == case.question else f" --on {question}"
    return case_command("explain", case, request) + on


def reply_command(case: Case, request: Request) -> str:
    recorded = " --world recorded" if request.world == "recorded" else ""
    return f"{case_command('check', case, request)}{recorded} --markdown"


def case_command(name: str, case: Case, request: Request) -> str:
    moved = (f" --{key.replace('_', '-')} {v}" for key, v in _versions(request).items())
    return f"stepdiff {name} {shlex.quote(case.name)}{''.join(moved)}"


def apply_command(case: Case, patches: list[Path], version: str) -> str:
    names = [in_project(case, patch) for patch in patches]
    letters = zip(*(patch.name for patch in patches), strict=False)
    start = "".join(alike[0] for alike in takewhile(lambda alike: len(set(alike)) == 1, letters))
    words = [f'"$PWD"/{shlex.quote(name)}' for name in names]
    if len(patches) > 1 and sorted(patches[0].parent.glob(f"{start}*.patch")) == patches:
        folder = shlex.quote(in_project(case, patches[0].parent))
        words = [f'"$PWD"/{folder}/{start and shlex.quote(start)}*.patch']
    wanted = "".join(char for char in version if char.isalnum() or char in " .-+/@")
    return (
        f'git -C "${{MEGATRON:?a checkout of {wanted or "Megatron-LM"}}}" apply {" ".join(words)}'
    )


def in_project(case: Case, file: Path) -> str:
    return os.path.relpath(file, case.folder.parents[1])


def _versions(request: Request) -> dict[str, str]:
    """A path or a private URL is not shown. The shell asks for it by name."""
    found = {}
    for name in VERSION_PARAMETERS:
        if version := getattr(request, name):
            is_plain = not is_checkout(version) and public_name(version) == version
            asked = f"${{{name.upper()}:?its path or URL}}"
            found[name] = version if is_plain and version == shlex.quote(version) else asked
    return found
