"""The variables that `ray job submit` gives its workers."""

from stepdiff.read.launch.shell import Shell
from stepdiff.read.launch.starts import Start
from stepdiff.records.launch import parse_flags


def ray_variables(start: Start, shell: Shell) -> dict[str, str]:
    flags = parse_flags(start.before)
    text = inline = flags.get("runtime-env-json")
    if file := flags.get("runtime-env"):
        found = shell.neighbours.text(str(file), start.command.directory)
        text = found[1] if found else None
    elif not inline:
        return {}

    from stepdiff.read.yaml_tree import tree_of  # few scripts need a YAML parser

    runtime = tree_of(text) if isinstance(text, str) else None
    variables = runtime.get("env_vars", {}) if isinstance(runtime, dict) else None
    if not isinstance(variables, dict):
        shell.notes.append("Ray's runtime environment could not be read, so variables are missing")
        return {}
    return {name: str(value) for name, value in variables.items()}
