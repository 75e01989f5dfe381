"""What ran where, what failed, what did not run, and how to run it again."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.case_results.run_sets import RunSet
from stepdiff.analyze.settings.difference import imported_versions
from stepdiff.case import Case
from stepdiff.records.run import Run, Source
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Bullets, Code, Fold, Paragraph, Table
from stepdiff.report.commands import run_command
from stepdiff.report.labels import in_full, place
from stepdiff.report.text import Text, code, joined, prose, words

_PACKAGES = {"torch": "torch", "transformer-engine": "Transformer Engine"}


def what_ran_where(sets: Sequence[RunSet]) -> Bullets:
    """Say once what the sets' short names leave out: the simulated ranks, versions and dates."""
    items = []
    if any(runs.world.is_dry for runs in sets):
        items.append("Dry runs have the full size, but no GPU and no arithmetic on large tensors.")
    if simulated := [r for r in sets if r.world.processes < r.world.ranks and not r.world.is_dry]:
        usual = simulated[0].world.ranks
        others = {f"of {r.world.ranks} in setting {r.setting}": r.world.ranks for r in simulated}
        but = ", ".join(text for text, ranks in others.items() if ranks != usual)
        of = f"{usual} ({but})" if but else usual
        items.append(f'"One rank" is rank 0 of {of}, with the other ranks simulated.')
    for hardware in dict.fromkeys(runs.hardware for runs in sets):
        own = [runs for runs in sets if runs.hardware == hardware]
        ran = [imported_versions(stored.run) for runs in own for stored in runs.runs]
        facts = [
            f"{name} {' and '.join(found)}"
            for package, name in _PACKAGES.items()
            if (found := sorted({one[package] for one in ran if one.get(package)}))
        ]
        dates = sorted(date for runs in own for date in runs.dates)
        facts.append(" to ".join(dict.fromkeys([dates[0], dates[-1]])))
        items.append(f"{hardware.removeprefix('1 x ')}: {', '.join(facts)}.")
    return Bullets(items, "What ran where")


def provenance(findings: Findings) -> Blocks:
    failed = defaultdict(list)
    for runs in findings.sets:
        for run in runs.failures():
            failed[place(runs), run.status, run.error].append(findings.case.arms[run.arm].title)
    yield Table(
        ["Failed", "Where", "Runs", "Status", "Error"],
        [
            [joined(map(prose, dict.fromkeys(arms)), "; "), at, len(arms), status, code(error)]
            for (at, status, error), arms in failed.items()
        ],
    )
    yield Bullets(list(_not_run(findings)), "Not run")
    if findings.other_runs:
        others = counted(findings.other_runs, "stored run")
        yield Paragraph(f"Left out, being of other versions, arguments or patches: {others}.")
    for runs in findings.sets:
        yield Fold(
            f"{counted(len(runs.runs), 'run')} with {place(runs)}", list(_set(findings, runs))
        )


def _not_run(findings: Findings) -> Iterator[Text]:
    for setting in findings.settings_not_run:
        needs = words(", which needs {}", joined(map(code, setting.needs))) if setting.needs else ""
        yield words("Setting {}{}. {}", code(setting.name), needs, prose(setting.note))
    for name, arms in findings.arms_lacking.items():
        yield words("In setting {}: {}.", code(name), joined(map(code, arms)))
    if lacking := [code(arm.name) for arm in findings.arms_not_run if not arm.sweep]:
        yield words("Arms {}.", joined(lacking))
    if sweeps := dict.fromkeys(arm.sweep for arm in findings.arms_not_run if arm.sweep):
        yield words("All or part of the sweeps {}.", joined(map(code, sweeps)))


def _set(findings: Findings, runs: RunSet) -> Blocks:
    case, every = findings.case, [stored.run for stored in runs.runs]
    ran = [run for run in every if run.ok] or every
    common = dict(set.intersection(*(set(imported_versions(run).items()) for run in ran)))
    environment = set.intersection(*(set(run.environment.items()) for run in ran))
    first = next((run for run in ran if run.role == "baseline"), ran[0])
    yield Paragraph(words("With {}. {}", in_full(runs), prose(case.settings[runs.setting].note)))
    if not runs.has_all_ranks(case):
        yield Paragraph("These runs have fewer ranks than the case, and give no figure.", "warning")
    hosts = {f"{r.hardware.cpu}, {r.hardware.cores} cores" for r in ran if r.hardware.gpus}
    facts = {
        "Host": joined(sorted(hosts), "; "),
        "Driver": joined(sorted({run.hardware.driver for run in ran})),
        "Versions": joined(f"{name} {version}" for name, version in sorted(common.items())),
        "Environment": joined(code(f"{name}={value}") for name, value in sorted(environment)),
        "Only these runs again": code(
            run_command(case, findings.request, runs.world.name, runs.setting)
        ),
    }
    yield Bullets([words("{}: {}", name, fact) for name, fact in facts.items() if fact])
    stand_ins = dict.fromkeys(text for run in ran for text in run.stand_ins)
    yield Bullets(list(map(prose, stand_ins)), "What was simulated or worked around")
    by_arm = ([run for run in every if run.arm == arm] for arm in case.arms)
    yield Table(
        ["Arm", "Code", "Changes", "Runs"], [_arm(case, own, common) for own in by_arm if own]
    )
    yield Paragraph(words("The command of {}:", code(first.arm)))
    yield Code(shlex.join(first.command or [first.script, *first.args]), "sh")


def _arm(case: Case, runs: list[Run], common: dict[str, str]) -> list[object]:
    run, arm = runs[-1], case.arms[runs[-1].arm]
    versions = imported_versions(run)
    own = {n: v for n, v in versions.items() if n not in common and n != "megatron-core"}
    changes = [
        *([code(shlex.join(run.args[len(run.args) - len(arm.args) :]))] if arm.args else []),
        *([words("without {}", code(" ".join(arm.without)))] if arm.without else []),
        *(code(f"{name}={run.env.get(name)}") for name in arm.env),
        *(words("{} ({}, {})", code(p.name), p.sha256[:8], p.state) for p in run.patches),
        *(f"{name} {version}" for name, version in sorted(own.items())),
    ]
    purposes = Counter(run.purpose for run in runs)
    return [
        code(arm.name),
        "; ".join(f"{tree} {_source(source)}" for tree, source in run.sources.items())
        or versions.get("megatron-core"),
        joined(changes, "; "),
        ", ".join(f"{number} {purpose}" for purpose, number in sorted(purposes.items())),
    ]


def _source(source: Source) -> str:
    facts = [
        source.requested or source.release,
        source.commit and f"commit {source.commit[:10]}",
        source.merged and f"with {', '.join(commit[:10] for commit in source.merged)}",
        source.entry_scripts_from and f"entry script from {source.entry_scripts_from[:10]}",
    ]
    return ", ".join(str(fact) for fact in facts if fact)
