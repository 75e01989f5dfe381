"""The patches that were measured to help, and how to apply them."""

from collections import Counter

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.interventions import Effect, added_patches, fixes, interventions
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
        states = Counter(
            p.state for stored in runs.set.of(arm.name)[-1:] for p in stored.run.patches
        )
        for state, number in sorted(states.items()):
            if state != "applied":
                left_out = f"{number} of its {count(states.total(), 'patch')} left out ({state})"
                yield Paragraph(
                    words("{} on {}: {}.", code(arm.name), runs.version(arm.name), left_out),
                    "warning",
                )


def effect_in_words(runs: Evidence, fix: Effect) -> Text:
    asked, number = runs.ask(fix.arm), len(added_patches(runs, fix.arm))
    these = "this patch changes" if number == 1 else f"these {number} patches together change"
    what = f"{asked.quantity.lower()} by {asked.change_in_words}"
    return words("On {}, {} {}:", title(runs, fix.against), these, what)
