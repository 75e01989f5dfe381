"""Reads the training script's arguments from a launch script, without running it."""

import re
from pathlib import Path

from stepdiff.read.launch_shell import Shell
from stepdiff.read.launch_values import (
    TooComplex,
    is_only_marks,
    marked_names,
    shown,
    without_marks,
)
from stepdiff.read.text import open_text
from stepdiff.records.errors import InputError
from stepdiff.records.launch import Launch, Value, parse_flags

MAX_SCRIPT_BYTES = 2**20

_LAUNCHER = re.compile(r"(.*/)?(torchrun|deepspeed|python[\d.]*|accelerate|ft_launcher)")
_LAUNCHER_FLAG = re.compile(
    r"--(nproc.per.node|nnodes|node.rank|master.(addr|port)|rdzv.\w+|standalone|max.restarts|tee"
    r"|redirects|log.dir|role|module|no.python|use.env|hostfile|num.(gpus|nodes))(=.*)?"
)
_HOLDS_FLAGS = re.compile(r"(?i)(args?|arguments|opts?|options?|flags?|params|extra|cmd)(_|$)")
_TUNING_VARIABLE = re.compile(r"(CUDA|NCCL|NVTE|TORCH|PYTORCH|CUBLAS|CUDNN|OMP|UB)_\w+")
_FENCED = re.compile(r"^ {0,3}```.*\n((?:(?! {0,3}```).*\n)*)", re.MULTILINE)


def read_launch(path: Path) -> Launch:
    with open_text(path, MAX_SCRIPT_BYTES) as stream:
        text = _as_typed(stream.read())
    shell = Shell()
    try:
        shell.follow(text)
    except (TooComplex, RecursionError) as error:
        raise InputError(
            f"{path}: the script nests, loops or expands beyond what can be followed without "
            "running it. Give the run's log, which lists every argument."
        ) from error
    launches = [split for words in shell.commands if (split := _split_at_script(words))]
    strays = [words for words in shell.commands if words and words[0].startswith("--")]
    if not launches and strays:  # a paste of the flags alone
        launches, strays = [([], "", [word for words in strays for word in words])], []
    if not launches:
        raise InputError(f"{path}: no command in it starts a Python script with arguments")
    before, script, after = max(reversed(launches), key=lambda split: len(split[2]))

    notes = [f"it sources {name}, which was not read" for name in shell.sourced]
    if others := {tuple(words) for _, name, words in launches if name == script} - {tuple(after)}:
        notes.append(f"it can start {len(others) + 1} different commands; the fullest was read")
    if strays:
        notes.append(f"{shown(strays[0][0])} begins a line after the command's end, and is lost")
    if shell.has_syntax_error:
        notes.append("part of it is not valid shell, so arguments may be missing")
    names = {*marked_names("".join([*before, script, *after])), *shell.assumed_unset}
    return Launch(
        arguments=_flags(after),
        unresolved=sorted(name or "$(...)" for name in names),
        script=shown(script),
        launcher=_flags(before),
        environment={
            name: shown(" ".join(values))
            for name, values in shell.variables.items()
            if _TUNING_VARIABLE.fullmatch(name) and values
        },
        notes=notes,
    )


def _as_typed(text: str) -> str:
    """Undoes what pasting into a bug report does."""
    text = without_marks(text).replace("\xa0", " ").replace("\0", "")
    if not text.startswith("#!") and (blocks := _FENCED.findall(text + "\n")[::2]):
        text = "".join(blocks)
    text = re.sub(r"(?m)^\$ ", "", text)
    return re.sub(r"\\[ \t]+\n", "\\\\\n", text) + "\n"


def _split_at_script(words: list[str]) -> tuple[list[str], str, list[str]] | None:
    """The launcher's words, the training script, and its arguments."""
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
    return (words[:at], words[at], after) if parse_flags(after) else None


def _flags(words: list[str]) -> dict[str, Value]:
    kept: list[str] = []
    flag = ""
    for word in words:
        flag = word if word.startswith("--") else flag
        expects_value = kept[-1:] == [flag] or "data" in flag
        names = "_".join(marked_names(word))
        # An unknown `$EXTRA_ARGS` stands for more flags, not for the last flag's value.
        if not is_only_marks(word) or (expects_value and not _HOLDS_FLAGS.search(names)):
            kept.append(word)
    return parse_flags(map(shown, kept))
