"""The patches that were measured to help, and how to apply them."""

import shlex
from collections import Counter
from collections.abc import Iterator

from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.interventions import Effect, added_patches, fixes, interventions
from stepdiff.case.recipe import drop_flags
from stepdiff.records.run import Run
from stepdiff.records.secrets import redact
from stepdiff.report.blocks import Blocks, Code, Paragraph
from stepdiff.report.commands import apply_command, in_project
from stepdiff.report.labels import title
from stepdiff.report.text import Text, code, count, joined, link, words


def patches(runs: Evidence) -> Blocks:
    for fix in fixes(runs):
        files = added_patches(runs, fix.arm)
        links = joined(link(code(file.stem), in_project(runs.case, file)) for file in files)
        yield Paragraph(words("{} {}.", effect_in_words(runs, fix), links))
        yield Code(apply_command(runs.case, files, runs.version(fix.arm)), "sh")
    for arm in interventions(runs):
        if run := attempt(runs.last_run, arm.name):
            for trouble in _troubles(run):
                where = code(arm.name), runs.version(arm.name)
                yield Paragraph(words("{} on {}: {}.", *where, trouble), "warning")


def _troubles(run: Run) -> Iterator[str]:
    states = Counter(patch.state for patch in run.patches)
    for state, number in sorted(states.items()):
        if state != "applied":
            yield f"{number} of its {count(states.total(), 'patch')} left out ({state})"
    if states["applied"] and not run.ok:
        yield f"its patches applied, but the run failed ({run.status})"


def effect_in_words(runs: Evidence, fix: Effect) -> Text:
    asked, number = runs.ask(fix.arm), len(added_patches(runs, fix.arm))
    these = "this patch changes" if number == 1 else f"these {number} patches together change"
    what = f"{asked.quantity.lower()} by {asked.change_in_words}"
    own, followed = runs.arm(fix.arm), runs.arm(fix.against)
    dropped = own.without[len(followed.without) :]
    added = own.args[len(drop_flags(followed.args, dropped)) :]
    changes = [
        words("{} {}", code(shlex.join(redact(args))), how)
        for args, how in ((dropped, "removed"), (added, "added"))
        if args
    ]
    flags = words(" with {},", joined(changes, " and ")) if changes else ""
    return words("On {},{} {} {}:", title(runs, fix.against), flags, these, what)
