"""What is known before a launch, on a machine that shows eight GPUs. Nothing is launched."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from toy import commit, core_source, make_project, publish_wheel, show_gpus, use_upstream

from stepdiff.case import Project, Request, Selection, load_case
from stepdiff.case.recipe import is_run_of
from stepdiff.cli import main
from stepdiff.measure.checks import hardware
from stepdiff.measure.host import machine
from stepdiff.measure.launching.environment import process_environment
from stepdiff.measure.launching.outcome import unlaunched_run
from stepdiff.measure.sources.presets.megatron import LIBRARY, LIBRARY_SOURCE
from stepdiff.megatron_facts import layout
from stepdiff.megatron_facts.bridge import IMPORTED_BY_TRAINING, PINNED_BRIDGE
from stepdiff.workflows.measure import plan_case

CORE = "megatron/core/__init__.py"
TOP = 'script = "train.py"\nranks = 8\nrounds = 2\nmegatron = "main"\n'
ARMS = "\n[arms.baseline]\n[arms.candidate]\n"
FSDP, BRIDGE = 'args = "--use-megatron-fsdp"', 'needs = ["megatron.bridge"]'


def core_files(minor):
    info = f"MAJOR = 0\nMINOR = {minor}\n"
    return {CORE: core_source(1), "megatron/core/package_info.py": info}


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    repository, index = use_upstream(monkeypatch, tmp_path)
    commit(repository, core_files(19), tag="old")
    commit(repository, core_files(21))
    return repository, index


@pytest.fixture
def doctor(tmp_path, upstream, monkeypatch, capfd):
    show_gpus(monkeypatch, tmp_path / "bin", 8)
    monkeypatch.setattr(machine, "usable_cores", lambda: 64)
    monkeypatch.setattr(hardware, "SHARED_MEMORY", tmp_path / "none")
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.chdir(tmp_path)

    def ask(top="", below="", *options, script="import megatron.training"):
        project = make_project(tmp_path, TOP + top + ARMS + below, script)
        capfd.readouterr()
        status = main(["doctor", "--json", *options])
        found = json.loads(capfd.readouterr().out)
        assert status == (0 if found["can_run"] else 2) and not project.local.exists()
        problems = found["problems"] + found["cases"][0]["problems"]
        said = [f"{p['effect']}: {p['what']}. {p['remedy']}" for p in problems]
        return found["cases"][0]["stages"], [line for line in said if "without CUDA" not in line]

    return ask


def test_a_sound_machine_hears_what_will_run_and_for_how_long(doctor, capfd):
    (stage,), problems = doctor()
    assert (stage["world"], stage["to_make"], problems) == ("node", 3 * 2 + 3 + 2, [])
    assert main(["doctor"]) == 0
    assert "runs to make: 11, about 18 min" in capfd.readouterr().out


def test_too_few_cores_and_too_little_memory_are_warned_of(doctor, monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    stages, (cores, memory) = doctor("gib = 3", "gib = 90")
    assert stages and re.match("warning: 8 ranks will have 1 usable core.*--cpus-per-task", cores)
    assert memory.startswith("warning: candidate may run out of memory")


@pytest.mark.parametrize(
    ("variables", "top", "expected"),
    [
        ("CUDA_DEVICE_MAX_CONNECTIONS=1", FSDP, "refused: .*`unset CUDA_DEVICE_MAX_CONNECTIONS`"),
        ("CUDA_DEVICE_MAX_CONNECTIONS=1", FSDP + "\nenv.CUDA_DEVICE_MAX_CONNECTIONS = 8", "$"),
        ("CUDA_DEVICE_MAX_CONNECTIONS=1", "", "$"),
        ("", FSDP + "\nenv.CUDA_DEVICE_MAX_CONNECTIONS = 1", "warning: .*set in case.toml"),
        ("", 'args = "--context-parallel-size=2"', "warning: .*CUDA_DEVICE_MAX_CONNECTIONS = 1"),
        ("NVTE_FUSED_ATTN=0", "", "warning: NVTE_FUSED_ATTN is 0"),
        ("NVTE_FUSED_ATTN=0", 'args = "--attention-backend flash"', "$"),
        ("SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=8", "", "refused: .*--ntasks-per-node=1"),
        ("SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1", "", "$"),
        ("SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=8 STEPDIFF_NODES=1", "", "$"),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", "", "refused: .*without mpirun"),
        ("", 'needs = ["pytest>=999"]', r"refused: .*lacks pytest>=999 \(it has "),
        ("", 'needs = ["pytest>=1"]', "$"),
    ],
)
def test_only_what_cannot_work_is_refused(doctor, monkeypatch, variables, top, expected):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert re.match(expected, "".join(doctor(top)[1]))
    if expected.startswith("refused"):
        assert main(["run"]) == main(["check"]) == 2
        assert not Path("data/local").exists()


def test_a_script_without_megatrons_loop_may_have_any_variable(doctor, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    assert doctor(FSDP, script="import megatron.core")[1] == []


def test_a_version_that_cannot_be_had_costs_only_its_arm_or_setting(doctor):
    lost = '[arms.extra]\nmegatron = "gone"\n[settings.theirs]\nworld = "node"\nmegatron = "gone"'
    (stage,), (arm, setting) = doctor("", lost)
    assert (stage["setting"], stage["arms"]) == ("full", ["baseline", "candidate", "control"])
    assert re.match(r"not run: toy \(full, arm extra\) .* tag gone", arm)
    assert re.match(r"not run: toy \(theirs\) .* tag gone", setting)
    assert doctor("", lost, "--setting", "theirs")[1][0].startswith("refused")
    assert doctor("", "", "--candidate", "gone")[1][0].startswith("refused")


def test_a_kernel_of_another_python_is_named(doctor, tmp_path, monkeypatch):
    kernel = tmp_path / "jupyter/kernels/python3/kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": ["/opt/conda/bin/python"], "display_name": "mine"}))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    assert "would run in /opt/conda/bin/python" in doctor()[1][0]
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    assert doctor()[1] == []


@pytest.fixture
def install(tmp_path, upstream, monkeypatch):
    """Bridge's releases with their needs, and a way to have some of them installed."""
    releases = {
        "megatron-bridge 0.6.2": [],
        f"megatron-bridge {PINNED_BRIDGE}": ["transformers>=2", "peft", "compiled-kernels"],
        f"numpy {metadata.version('numpy')}": [],
        "transformers 1.0": [],
        "transformers 2.0": ["hub>=2", "torch"],
        **{f"{name} {version}": [] for name in ("peft", "hub") for version in ("1.0", "2.0")},
    }
    for release, requires in releases.items():
        name, version = release.split()
        files = {f"{name.replace('-', '/')}/__init__.py": ""}
        publish_wheel(upstream[1], version, files, name, requires)

    def into_this_python(**versions):
        for name, version in versions.items():
            wheel = next(upstream[1].glob(f"*/{name}-{version}-*.whl"))
            shutil.unpack_archive(wheel, tmp_path / "site", "zip")
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield into_this_python
    sys.modules.pop("megatron", None)


def first_job(root):
    case = load_case(root / "cases/toy")
    return plan_case(Project(root), case, Request())[0][0]


def test_an_old_bridge_is_replaced_with_just_what_the_pinned_one_lacks(doctor, install, tmp_path):
    install(megatron_bridge="0.6.2", transformers="1.0", peft="1.0", hub="1.0")
    stages, problems = doctor(BRIDGE)
    assert (problems, [stage["supplied_bridge"] for stage in stages]) == ([], [PINNED_BRIDGE])
    job = first_job(tmp_path)
    brought = {path.stem for path in job.overlay.folder.glob("*.dist-info")}
    assert brought == {f"megatron_bridge-{PINNED_BRIDGE}", "transformers-2.0", "hub-2.0"}
    assert is_run_of(unlaunched_run(job, 1, "ok"), job.case)
    assert doctor(BRIDGE, "", "--offline")[1] == []

    assert doctor(BRIDGE, "", "--version", "old")[0][0]["supplied_bridge"] == ""
    assert "refused" in doctor(BRIDGE, "", "--bridge-version", "0.6.2")[1][0]


def test_every_arm_gets_the_same_bridge(doctor, install, tmp_path):
    install(megatron_bridge="0.6.2")
    doctor(BRIDGE, '[arms.older]\nmegatron = "old"')
    case = load_case(tmp_path / "cases/toy")
    for arms in [(), ("older",)]:
        (jobs,) = plan_case(Project(tmp_path), case, Request(), Selection(arms=arms))
        bridges = [job.overlay.sources.get(layout.BRIDGE) for job in jobs]
        assert {bridge and bridge.release for bridge in bridges} == {PINNED_BRIDGE}

    sides = 'megatron = "old"\n[arms.newer]\nmegatron = "main"'
    (stage,), (problem,) = doctor(BRIDGE, sides, "--baseline", "old")
    assert "newer" not in stage["arms"] and not stage["supplied_bridge"]
    assert re.match(r"not run: .*arm newer.* Bridge 0\.6\.2 imports .*--bridge-version", problem)


def test_a_bridge_that_will_do_is_used_as_it_is(doctor, install):
    install(megatron_bridge=PINNED_BRIDGE)
    assert doctor(BRIDGE)[0][0]["supplied_bridge"] == ""
    assert "is newer than Megatron old" in doctor(BRIDGE, "", "--version", "old")[1][0]


def test_bridges_needs_are_those_that_the_environment_pins():
    env = Path(__file__).parents[2] / "env"
    pins = ((env / "gpu.txt").read_text() + (env / "cpu.txt").read_text()).split()
    supplied = IMPORTED_BY_TRAINING | {"megatron-bridge": PINNED_BRIDGE}
    assert {f"{name}=={version}" for name, version in supplied.items()} <= set(pins)


def test_a_git_refs_helpers_are_compiled_once_for_this_python(doctor, upstream, tmp_path):
    commit(upstream[0], {LIBRARY_SOURCE: "#include <patchlevel.h>\n"})
    assert doctor()[1] == []
    built = first_job(tmp_path).overlay.folder / LIBRARY
    commit(upstream[0], {CORE: core_source(2)})
    assert (first_job(tmp_path).overlay.folder / LIBRARY).read_bytes() == built.read_bytes()
    assert len(list(tmp_path.glob(f".cache/sources/*/{LIBRARY}"))) == 1
    commit(upstream[0], {LIBRARY_SOURCE: "not C++"})
    assert doctor()[1][0].startswith("warning: the dataset helpers of Megatron main")


def test_a_script_finds_this_python_on_its_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    ask = ["python3", "-c", "import sys; print(sys.prefix)"]
    said = subprocess.check_output(ask, env=process_environment({}, tmp_path, False), text=True)
    assert said.strip() == sys.prefix


def test_an_overlay_does_not_take_the_projects_commit_for_its_own(upstream, monkeypatch):
    project = upstream[0]
    (overlay := project / ".cache/overlays/one").mkdir(parents=True)
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    variables = process_environment({}, overlay, False)

    def finds_a_commit(folder):
        ask = ["git", "rev-parse", "--short", "HEAD"]  # as megatron/core/package_info.py does
        return not subprocess.run(ask, cwd=folder, env=variables, capture_output=True).returncode

    assert finds_a_commit(project) and not finds_a_commit(overlay)
