"""stepdiff run: measure cases, without Jupyter."""

import argparse
import os

from stepdiff.case import find_project, requested_cases
from stepdiff.cli.options import (
    add_measuring_arguments,
    add_request_arguments,
    request_from,
    selection_from,
)
from stepdiff.cli.output import print_json
from stepdiff.measure.archive import pack_runs
from stepdiff.measure.cluster.membership import ENDPOINT, NODE, NODES, cluster_from
from stepdiff.workflows.measure import plan_case, run_jobs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "To span machines, start the same command once on each: with srun, or with"
        f" {NODES}=N, {NODE}=0..N-1 and {ENDPOINT}=HOST:PORT of node 0."
    )
    add_request_arguments(parser)
    add_measuring_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    project, request = find_project(), request_from(arguments)
    selection = selection_from(arguments, arguments.offline)
    data = (arguments.data or project.local).resolve()
    cases = requested_cases(project, request)
    plans = [(case, plan_case(project, case, request, selection)) for case in cases]
    runs = [run for case, jobs in plans for run in run_jobs(jobs, case, data, request.remeasure)]
    if cluster_from(os.environ).node:  # node 0 has the runs, and speaks for all
        return 0
    if arguments.archive:
        pack_runs(runs, arguments.archive)
    if arguments.json:
        listed = [{"folder": str(s.folder), "status": s.run.status} for s in runs]
        print_json({"runs": listed})
        return 0
    failed = [stored for stored in runs if not stored.run.ok]
    print(f"Runs in {data}: {len(runs) - len(failed)} ok, {len(failed)} not")
    for stored in failed:
        print(f"  {stored.folder.name}: {stored.run.status}. {stored.run.error}")
    return 0
