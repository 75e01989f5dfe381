"""A case: one question, its workload and its arms."""

from stepdiff.case.load import load_case
from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.project import Project, find_project
from stepdiff.case.recipe import arm_args, current_runs, is_run_of
from stepdiff.case.request import Request, parse_request, requested_cases

__all__ = [
    "Arm",
    "Case",
    "Project",
    "Request",
    "Setting",
    "arm_args",
    "current_runs",
    "find_project",
    "is_run_of",
    "load_case",
    "parse_request",
    "requested_cases",
]
