"""Drafts a case.toml from a launch script, which is read and never run."""

import os
import re
import shlex
import textwrap
from pathlib import Path, PurePath

import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.case import Project
from stepdiff.case.load import CASE_FILE
from stepdiff.case.model import IN_MEGATRON
from stepdiff.case.recipe import drop_flags
from stepdiff.megatron_facts.flags import ALWAYS_GIVEN, LOG_EVERY_STEP, WRITES_OUTPUT
from stepdiff.megatron_facts.layout import ENTRY_SCRIPT
from stepdiff.read.launch import read_launch
from stepdiff.records.errors import InputError
from stepdiff.records.launch import LaunchScript
from stepdiff.records.secrets import is_secret_name, redact_args, redact_text
from stepdiff.report.formats.escape import plain_text
from stepdiff.workflows.new.places import UNKNOWN, Places, find_places

_LINE_WIDTH = 100
_SET_BY_THE_RUNNER = re.compile(
    r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|CUDA_VISIBLE_DEVICES|PATH"
)


class CaseOptions(Struct, frozen=True):
    """What the launch script cannot say."""

    name: str = ""
    question: str = "time"
    baseline: str = ""
    candidate: str = ""


class Draft(Struct, frozen=True):
    file: Path
    text: str
    unresolved: list[str]  # variables
    notes: list[str]  # all that the user should check


def draft_case(project: Project, launch_file: Path, options: CaseOptions, taken: set[str]) -> Draft:
    launch = _with_this_environment(read_launch(launch_file))
    folder = project.cases / _name(launch_file, options.name, taken)
    places = find_places(launch, launch_file)
    drafter = _Drafter(launch, places, folder)
    body = drafter.body(options)
    notes = [plain_text(redact_text(note)) for note in drafter.notes]
    head = [f"From {plain_text(launch_file.name)}. docs/cases.md describes every key."]
    head += [f"Check: {note}" for note in notes]
    text = "".join(f"# {line}\n" for line in head) + tomlkit.dumps(body)
    if options.baseline == options.candidate:
        text += "# Both arms are alike. Give one its own megatron, args, env, pins or patches.\n"
    return Draft(folder / CASE_FILE, text, launch.unresolved, notes)


def _name(launch_file: Path, wanted: str, taken: set[str]) -> str:
    name = re.sub(r"[^\w.+-]+", "-", wanted or launch_file.stem).strip(".+-")
    if not name or name in ("all", "local") or name != (wanted or name):
        raise InputError(
            f"{wanted or launch_file.stem!r} cannot name a case; give a --name of letters, digits"
            " and . _ + -, other than all and local"
        )
    if name in taken:
        raise InputError(f"cases/{name} exists, and is not replaced; give another --name")
    return name


def _with_this_environment(launch: LaunchScript) -> LaunchScript:
    """The script would have found these variables here, had it been run."""
    known = {name: value for name, value in os.environ.items() if not is_secret_name(name)}
    known.pop("PWD", None)  # the script's own may differ
    used: set[str] = set()

    def value_of(unknown: re.Match[str]) -> str:
        used.add(name := unknown[0][2:-1])
        return known.get(name, unknown[0])

    def filled(text: str) -> str:
        return UNKNOWN.sub(value_of, text)

    launch = replace(
        launch,
        script=filled(launch.script),
        directory=filled(launch.directory),
        words=list(map(filled, launch.words)),
        launcher={flag: filled(str(value)) for flag, value in launch.launcher.items()},
        exported={name: filled(value) for name, value in launch.exported.items()},
    )
    return replace(launch, unresolved=[n for n in launch.unresolved if n not in used & set(known)])


class _Drafter:
    def __init__(self, launch: LaunchScript, places: Places, folder: Path) -> None:
        self.launch, self.places, self.folder = launch, places, folder
        self.notes = [f"in the launch script, {note}" for note in launch.notes]
        if launch.unresolved:
            self.notes.append(
                f"no value is known for {', '.join(launch.unresolved)}; each stays as written,"
                " or its default was taken, or it was left out if it stood for flags"
            )

    def body(self, options: CaseOptions) -> dict[str, object]:
        script = self.script()
        ranks = self.count("nproc_per_node", "num_gpus") * self.count("nnodes", "num_nodes")
        args, env = _words(self.args()), tomlkit.inline_table()
        env.update(self.env())
        table = {
            "question": options.question,
            "script": script,
            "workdir": self.path(self.places.workdir),
            "ranks": ranks,
            "args": args,
            "env": env,
            "megatron": "" if options.baseline and options.candidate else self.megatron(script),
            "arms": {
                role: {"label": f"{role} {{version}}", "megatron": version} if version else {}
                for role in ("baseline", "candidate")
                for version in [getattr(options, role)]
            },
        }
        return {key: value for key, value in table.items() if value}

    def script(self) -> str:
        found, written = self.places.script, self.launch.script
        if found is None:
            name = PurePath(written).name or "pretrain_gpt.py"  # flags were pasted with no command
            if ENTRY_SCRIPT.fullmatch(name):
                return IN_MEGATRON + name
            self.notes.append(f"{written} was not found; set `script` and `workdir`")
            return written
        if self.places.is_guess:
            self.notes.append(
                "`script` and `workdir` were found by searching near the launch script"
            )
        if not written.endswith(".py"):
            self.notes.append(
                f"the module {written} is run as a file, so it cannot import relatively"
            )
        # Beside its own megatron/ folder, the script would import that and not the arm's.
        return (
            IN_MEGATRON + found.name if found.parent == self.places.checkout else self.path(found)
        )

    def megatron(self, script: str) -> str:
        if self.places.checkout:
            return self.path(self.places.checkout)
        if script.startswith(IN_MEGATRON):
            self.notes.append("the script names no Megatron version, so upstream's main is taken")
            return "main"
        return ""

    def count(self, *flags: str) -> int:
        given = {flag.replace("-", "_"): str(value) for flag, value in self.launch.launcher.items()}
        flag = next((flag for flag in flags if flag in given), None)
        if flag and re.fullmatch(r"[1-9]\d{0,5}", given[flag]):
            return int(given[flag])
        if flag:
            self.notes.append(f"--{flag} is {given[flag]}, and was taken as 1; set `ranks`")
        return 1

    def args(self) -> list[str]:
        words = redact_args(self.launch.words)
        if words != self.launch.words:
            self.notes.append("a secret in `args` was not copied; pass it in the environment")
        if ALWAYS_GIVEN not in self.launch.arguments:
            return words
        flags = dict.fromkeys(word.partition("=")[0] for word in words)
        if left_out := [flag for flag in flags if WRITES_OUTPUT.fullmatch(flag)]:
            self.notes.append(f"left out, to spare the real training: {' '.join(left_out)}")
        return [*drop_flags(words, [*left_out, LOG_EVERY_STEP[0]]), *LOG_EVERY_STEP]

    def env(self) -> dict[str, str]:
        env = {k: v for k, v in self.launch.exported.items() if not _SET_BY_THE_RUNNER.fullmatch(k)}
        env.pop("PYTHONPATH", None)
        search = [path for path in self.places.python_path if path != self.places.checkout]
        if self.places.script and not self.launch.script.endswith(".py"):
            search.insert(0, self.places.workdir)
        if search:
            env["PYTHONPATH"] = ":".join(map(str, search))
        left_out = [
            name
            for name, value in env.items()
            if is_secret_name(name) or redact_text(value) != value or UNKNOWN.search(value)
        ]
        unknown_paths = UNKNOWN.findall(self.launch.exported.get("PYTHONPATH", ""))
        if set(unknown_paths) - {"${PYTHONPATH}", "${PWD}"}:
            self.notes.append("part of PYTHONPATH is unknown, and was left out")
        if left_out:
            self.notes.append(f"secret or unknown, so export before running: {', '.join(left_out)}")
        return {name: value for name, value in env.items() if name not in left_out}

    def path(self, path: Path) -> str:
        """Relative if it lies in the project, which can then be moved."""
        if not path.is_relative_to(self.folder.parents[1]):
            return str(path)
        return os.path.relpath(path, self.folder)


def _words(words: list[str]) -> object:
    """As a shell would read them, wrapped between flags; as a list if that would need escapes."""
    command = shlex.join(words)
    if "\\" in command or not command.isprintable():
        return words
    glued = "".join((" " if word[:2] == "--" else "\0") + _glued(word) for word in words)[1:]
    lines = textwrap.wrap(glued, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    if len(lines) < 2:
        return command
    return tomlkit.string("\n".join(["", *lines, ""]).replace("\0", " "), multiline=True)


def _glued(word: str) -> str:
    return shlex.quote(word).replace(" ", "\0")
