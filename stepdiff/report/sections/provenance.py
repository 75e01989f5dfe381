"""What ran where, what failed, what did not run, and how to run it again."""

import shlex
from collections import Counter

from markupsafe import Markup

from stepdiff.analyze.findings import Findings
from stepdiff.analyze.run_sets import RunSet
from stepdiff.case import Case, Request
from stepdiff.case.request import VERSION_PARAMETERS
from stepdiff.case.versions import is_checkout, public_name
from stepdiff.records.run import Run, Source
from stepdiff.report.labels import place, where
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import block, code, count, details, listed, md, prose, render, table


def provenance(findings: Findings, sheet: Sheet) -> Markup:
    case = findings.case
    failures = Counter(
        (case.arms[run.arm].title, place(runs), run.status, run.error)
        for runs in findings.sets
        for run in runs.failures()
    )
    return render(
        "provenance",
        rerun=block(_command(case, findings.request), "sh"),
        failures=table(
            ["Failed", "Where", "Runs", "Status", "Error"],
            (
                [prose(arm), at, runs, status, code(error)]
                for (arm, at, status, error), runs in failures.items()
            ),
        ),
        settings=findings.settings_not_run,
        arms=[code(arm.name) for arm in findings.arms_not_run if not arm.sweep],
        lacking=findings.arms_lacking,
        sweeps=[code(s) for s in dict.fromkeys(a.sweep for a in findings.arms_not_run) if s],
        other_runs=findings.other_runs and count(findings.other_runs, "stored run"),
        sets=[_set(case, runs) for runs in findings.sets],
    )


def _command(case: Case, request: Request) -> str:
    words = ["papermill", "run_all.ipynb", "report.ipynb", "-r", "cases", case.name]
    for name in VERSION_PARAMETERS:
        if version := getattr(request, name):
            is_private = is_checkout(version) or public_name(version) != version
            words += ["-r", name, "YOUR_SOURCE" if is_private else version]
    return shlex.join([*words, "-r", "depth", "full"])


def _set(case: Case, runs: RunSet) -> Markup:
    all_runs = [stored.run for stored in runs.runs]
    by_arm = {arm: [run for run in all_runs if run.arm == arm] for arm in case.arms}
    ran = [run for run in all_runs if run.ok] or all_runs
    common = dict(set.intersection(*(set(run.versions.items()) for run in ran)))
    environment = set.intersection(*(set(run.environment.items()) for run in ran))
    first = next((run for run in ran if run.role == "baseline"), ran[0])
    body = render(
        "run_set",
        where=where(runs),
        is_evidence=runs.has_all_ranks(case),
        note=case.settings[runs.setting].note,
        hosts=sorted(
            {f"{r.hardware.cpu}, {r.hardware.cores} cores" for r in ran if r.hardware.gpus}
        ),
        drivers=sorted({run.hardware.driver for run in ran} - {""}),
        versions=[f"{name} {version}" for name, version in sorted(common.items())],
        bridge=first.bridge and _source(first.bridge),
        environment=[code(f"{name}={value}") for name, value in sorted(environment)],
        stand_ins=list(dict.fromkeys(text for run in ran for text in run.stand_ins)),
        arms=table(
            ["Arm", "Megatron", "Changes", "Runs"],
            (_arm(case, own, common) for own in by_arm.values() if own),
        ),
        first=first,
        command=block(shlex.join(first.command or [first.script, *first.args]), "sh"),
        rerun=code(
            f"stepdiff run {shlex.quote(case.name)} --world {runs.world.name}"
            f" --setting {runs.setting} --depth full"
        ),
    )
    return details(f"{count(len(all_runs), 'run')} in {place(runs)}", body)


def _arm(case: Case, runs: list[Run], common: dict[str, str]) -> list[object]:
    run, arm = runs[-1], case.arms[runs[-1].arm]
    own = {n: v for n, v in run.versions.items() if n not in common and n != "megatron-core"}
    changes = [
        *([code(shlex.join(run.args[len(run.args) - len(arm.args) :]))] if arm.args else []),
        *([md("without {}", code(" ".join(arm.without)))] if arm.without else []),
        *(code(f"{name}={run.env.get(name)}") for name in arm.env),
        *(md("{} ({})", code(patch.name), patch.sha256[:8]) for patch in run.patches),
        *(f"{name} {version}" for name, version in sorted(own.items())),
    ]
    purposes = Counter(run.purpose for run in runs)
    return [
        code(arm.name),
        _source(run.megatron) or run.versions.get("megatron-core"),
        listed(changes, "<br>"),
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
