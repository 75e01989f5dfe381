"""Reads the training script's arguments from a launch script, without running it."""

import re
from pathlib import Path
from typing import NamedTuple

from stepdiff.read.launch.shell import Command, Shell
from stepdiff.read.launch.values import (
    TooComplex,
    is_only_marks,
    marked_names,
    shown,
    with_placeholders_hidden,
    without_marks,
)
from stepdiff.read.text import open_text
from stepdiff.records.errors import InputError
from stepdiff.records.launch import LaunchScript, parse_flags

MAX_SCRIPT_BYTES = 2**18

_LAUNCHER = re.compile(r"(.*/)?(torchrun|deepspeed|python[\d.]*|accelerate|ft_launcher)")
_LAUNCHER_FLAG = re.compile(
    r"--(nproc.per.node|nnodes|node.rank|master.(addr|port)|rdzv.\w+|standalone|max.restarts|tee"
    r"|redirects|log.dir|role|module|no.python|use.env|hostfile|num.(gpus|nodes))(=.*)?"
)
_HOLDS_FLAGS = re.compile(r"(?i)(args?|arguments|opts?|options?|flags?|params|extra|cmd)(_|$)")
_SPACE_AT_END = re.compile(r"\\[ \t]+\n")
_FENCED = re.compile(r"^ {0,3}```.*\n((?:(?! {0,3}```).*\n)*)", re.MULTILINE)


class _Start(NamedTuple):
    before: list[str]  # the launcher and its flags
    script: str
    after: list[str]
    command: Command


def read_launch(path: Path) -> LaunchScript:
    with open_text(path, MAX_SCRIPT_BYTES) as stream:
        text = stream.read()
    shell = Shell()
    try:
        shell.follow(_as_typed(text))
    except (TooComplex, RecursionError) as error:
        raise InputError(
            f"{path}: the script nests, loops or expands beyond what can be followed without "
            "running it. Give the run's log, which lists every argument."
        ) from error
    starts = [start for command in shell.commands if (start := _start_in(command))]
    strays = [command for command in shell.commands if "".join(command.words[:1])[:2] == "--"]
    if not starts and strays:  # a paste of the flags alone
        flags = [word for command in strays for word in command.words]
        starts, strays = [_Start([], "", flags, strays[0])], []
    if not starts:
        raise InputError(f"{path}: no command in it starts a Python script")
    before, script, after, command = max(reversed(starts), key=lambda start: len(start.after))

    notes = [f"it sources {name}, which was not read" for name in shell.sourced]
    if (count := len({tuple(start.after) for start in starts if start.script == script})) > 1:
        notes.append(f"it can start {count} different commands; the fullest was read")
    if strays:
        flag = shown(strays[0].words[0]).partition("=")[0]
        notes.append(f"{flag} begins a line after the command's end, and is lost")
    if _SPACE_AT_END.search(text):
        notes.append(
            "a line ends in a backslash and a space: read as continued, which bash does not"
        )
    if shell.has_syntax_error:
        notes.append("part of it is not valid shell, so arguments may be missing")
    names = {*marked_names("".join([*before, script, *after])), *shell.assumed_unset}
    by_env = dict(word.split("=", 1) for word in before if re.match(r"[A-Za-z_]\w*=", word))
    words = _known_words(after)
    return LaunchScript(
        arguments=parse_flags(words),
        unresolved=sorted(name or "$(...)" for name in names),
        script=shown(script),
        words=words,
        launcher=parse_flags(_known_words(before)),
        exported={name: shown(value) for name, value in (command.environment | by_env).items()},
        directory=shown(command.directory),
        notes=notes,
    )


def _as_typed(text: str) -> str:
    """Undoes what pasting into a bug report does."""
    text = without_marks(text).replace("\xa0", " ").replace("\0", "")
    if not text.startswith("#!") and (blocks := _FENCED.findall(text + "\n")[::2]):
        text = "".join(blocks)
    text = with_placeholders_hidden(re.sub(r"(?m)^\$ ", "", text))
    text = re.sub(r"`#[^`\n]*`", "", text)  # a comment among continued lines
    if not text.startswith("#!"):
        text = re.sub(r"(?<=[A-Za-z])'(?=(s|t|m|d|re|ve|ll) )", "", text)  # prose opens no quote
    return _SPACE_AT_END.sub("\\\\\n", text) + "\n"


def _start_in(command: Command) -> _Start | None:
    words = command.words
    scripts = [at for at, word in enumerate(words) if word.endswith(".py") and "=" not in word]
    scripts.sort(key=lambda at: words[at].endswith(("distributed/launch.py", "distributed/run.py")))
    launchers = [at for at, word in enumerate(words) if _LAUNCHER.fullmatch(word)]
    if scripts:
        at = scripts[0]
    elif launchers:  # the script is a module, or its name is not known
        flags = (at for at in range(launchers[-1], len(words)) if words[at].startswith("--"))
        at = next((at for at in flags if not _LAUNCHER_FLAG.fullmatch(words[at])), len(words)) - 1
    else:
        return None
    after = words[at + 1 :]
    is_start = parse_flags(after) or (scripts and launchers and launchers[0] < at)
    return _Start(words[:at], words[at], after, command) if is_start else None


def _known_words(words: list[str]) -> list[str]:
    kept: list[str] = []
    flag = ""
    for word in words:
        flag = word if word.startswith("--") else flag
        expects_value = kept[-1:] == [flag] or "data" in flag
        names = "_".join(marked_names(word))
        # An unknown `$EXTRA_ARGS` stands for more flags, not for the last flag's value.
        if not is_only_marks(word) or (expects_value and not _HOLDS_FLAGS.search(names)):
            kept.append(word)
    return list(map(shown, kept))
