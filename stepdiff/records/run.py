"""run.json: what was launched, where, and how it ended."""

from enum import StrEnum
from pathlib import Path
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from stepdiff.records.recordings.collectives import Counted
from stepdiff.records.stored import load_packed, load_record, save_record
from stepdiff.records.upgrade import upgraded_run
from stepdiff.records.world import Devices, ModelSize, Peers, World, WorldName

RUN_FILE = "run.json"
BUILT_FILE = "built.json.gz"  # takes `Run.built` out of a kept run.json, of which it is most

Role = Literal["baseline", "candidate", "reference", "intervention", "control"]
Purpose = Literal["timing", "profile", "snapshot", "fingerprints", "repeat", "perturbed"]
Recording = Literal["trace", "snapshot", "fingerprints", "work"]
PatchState = Literal["applied", "already merged", "does not apply"]


class Status(StrEnum):
    OK = "ok"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out of memory"
    TIMED_OUT = "timed out"
    TOO_FEW_STEPS = "too few steps"
    WRONG_VERSION = "wrong version"
    PATCH_DOES_NOT_APPLY = "patch does not apply"
    PATCH_ALREADY_MERGED = "patch already merged"
    NODE_LOST = "node lost"
    STOPPED = "stopped"  # one node's part of a run, because another node failed
    NOT_AVAILABLE = "not available"  # a version that could not be fetched
    CANNOT_RUN_DRY = "cannot run dry"  # the world's lack, and no failure of the script

    @classmethod
    def _missing_(cls, value: object) -> "Status":
        """Take a status that a later stepdiff wrote for a failure, and keep its words."""
        unknown = str.__new__(cls, value)
        unknown._name_, unknown._value_ = "UNKNOWN", str(value)
        return unknown


class Source(Struct, frozen=True, omit_defaults=True):
    """Where a tree's code came from."""

    requested: str = ""  # as the case or the user wrote it; "local checkout HASH" for a path
    release: str = ""
    url: str = ""
    commit: str = ""
    edits: str = ""  # a hash of a local checkout's files, with their uncommitted changes
    merged: tuple[str, ...] = ()  # the commits of pull requests laid over `commit`
    entry_scripts_from: str = ""  # the commit that lent pretrain_gpt.py to a release's wheel


class Patch(Struct, frozen=True):
    name: str
    sha256: str  # of the diff alone, so that its message can be reworded
    state: PatchState = "applied"


class Hardware(Struct, frozen=True, omit_defaults=True):
    gpu: str = ""
    gpus: int = 0
    gpu_bytes: int = 0
    driver: str = ""
    cpu: str = ""
    cores: int = 0  # those that the run could use

    @property
    def name(self) -> str:
        return f"{self.gpus} x {self.gpu}" if self.gpus else f"{self.cpu}, {self.cores} cores"


class Rank(Struct, omit_defaults=True):
    """What the probe saw in one process."""

    rank: int
    node: int = 0
    step_ms: list[float] = []  # from step 2 on, between the ends of optimizer steps
    allocated_bytes: int | None = None  # at the end of the last step
    peak_allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    grad_norms: list[float | None] = []  # at full precision, in untimed runs; None for NaN
    parameters_sha256: str = ""  # after the last step, likewise
    collectives: Counted | None = None  # in steps that were neither timed nor profiled
    device: str = ""  # a hash of its GPU's UUID
    allocated_by_step: list[int] = []  # as each step ends, from step 1
    peak_by_step: list[int] = []
    reserved_by_step: list[int] = []
    # Events up to the last step: `reruns` (steps that overflowed the experts' token budget),
    # `rows_needed` and `rows_budget` (of that budget), `bias_updates`, `graph_replays`, and
    # `turns_kept` (for a busy data loader).
    counts: dict[str, int] = {}


class Used(Struct, frozen=True, omit_defaults=True):
    """A summary of what a run used. The full list names paths, so it stays on its machine."""

    digest: str  # names that list
    files: dict[str, str] = {}  # hashes of its code and configuration, by path from the script
    unlike: list[str] = []  # earlier lists that `files` does not show to be in conflict with it

    def agrees_with(self, other: "Used") -> bool:
        """Return whether everything that both runs used had the same content."""
        if self.digest in other.unlike or other.digest in self.unlike:
            return False
        return all(other.files.get(name, own) == own for name, own in self.files.items())


class Run(Struct, kw_only=True):
    """The keys down to `status` are required. Users' tools read these, so none is ever renamed."""

    format: int
    case: str
    arm: str
    role: Role
    purpose: Purpose
    world: WorldName
    round: int | str  # the runs of one round share it
    status: Status
    error: str = ""  # the line that says why, unless the status is "ok"
    warnings: list[str] = []  # what a reader of its figures must know
    disturbed: str = ""  # why its times give no verdict, such as a GPU that was in use
    why_not_dry: str = ""  # of a run in the cpu world that gives memory in a dry run's place
    setting: str = "full"
    devices: Devices
    peers: Peers
    scale: ModelSize
    ranks: int = 1  # over all nodes
    nodes: int = 1
    steps: int = 0
    script: str = ""
    script_digest: str = ""  # a hash of `used.files`, for users' own tools
    args: list[str] = []
    command: list[str] = []
    env: dict[str, str] = {}  # the variables that the case sets
    environment: dict[str, str] = {}  # all the variables that affect speed or memory
    megatron: Source = Source()
    bridge: Source | None = None
    other_trees: dict[str, Source] = {}
    patches: list[Patch] = []
    pins: list[str] = []
    versions: dict[str, str] = {}  # as imported: python, torch, cuda, nccl, megatron-core, ...
    stand_ins: list[str] = []  # all that the probe replaced or worked around
    hardware: Hardware = Hardware()  # of one node
    date: str = ""  # its start, in ISO 8601 and UTC
    seconds: float = 0.0
    into_round_s: float = 0.0  # when it ended, from the start of its round
    open_ended: bool = False  # its rounds were to go on until step time was decided
    job_digest: str = field(default="", name="fingerprint")  # see `Job.digest`
    used: Used | None = None
    per_rank: list[Rank] = []
    built: dict[str, str] = {}  # the fields of rank 0's configuration objects, by `Class.field`

    @property
    def ok(self) -> bool:
        return self.status == Status.OK

    @property
    def sources(self) -> dict[str, Source]:
        """Where the code of each tree in its overlay came from, by the tree's name."""
        every = {"megatron": self.megatron, "bridge": self.bridge, **self.other_trees}
        return {name: source for name, source in every.items() if source and source != Source()}

    def with_sources(self, sources: dict[str, Source]) -> "Run":
        """Return the run with these `sources`. Two trees have keys of their own in run.json."""
        others = dict(sources)
        megatron, bridge = others.pop("megatron", Source()), others.pop("bridge", None)
        return replace(self, megatron=megatron, bridge=bridge, other_trees=others)

    @property
    def reuse_key(self) -> str:
        """A key that is equal for two runs of the same request that used the same inputs."""
        return self.job_digest + (self.used.digest if self.used else "")

    @property
    def lacked_devices(self) -> bool:
        """Whether ranks that were to have a GPU each turned out to share."""
        return self.devices == "shared" and self.world != "shared"

    @property
    def where(self) -> World:
        return World(self.world, self.devices, self.peers, self.scale, self.ranks)


def ran_alike(a: Run, b: Run, otherwise: bool = False) -> bool:
    """Return whether two runs used the same code and data, as far as their records say.

    `otherwise` is the answer if both list files, but no file is in both lists.
    """
    if not (a.used and b.used):
        return True
    are_disjoint = a.used.files and b.used.files and a.used.files.keys().isdisjoint(b.used.files)
    return a.used.agrees_with(b.used) and (otherwise or not are_disjoint)


class StoredRun(Struct, frozen=True):
    run: Run
    folder: Path

    def recordings(self, kind: Recording) -> dict[int, Path]:
        """Return the run's files of one kind, by ascending rank."""
        prefix = f"{kind}.rank"
        files = self.folder.glob(f"{prefix}*")
        ranks = {path: path.name.removeprefix(prefix).partition(".")[0] for path in files}
        return dict(sorted((int(rank), path) for path, rank in ranks.items() if rank.isdecimal()))


def load_run(folder: Path) -> StoredRun:
    remedy = "Restore it, or move its folder away."
    run = load_record(folder / RUN_FILE, Run, RUN_FILE, remedy, upgraded_run)
    if (packed := folder / BUILT_FILE).is_file():
        run = replace(run, built=load_packed(packed, dict[str, str], remedy))
    return StoredRun(run, folder)


def load_runs(folder: Path) -> list[StoredRun]:
    """Load the finished runs of one folder, oldest first. Unfinished ones begin with a dot."""
    runs = [load_run(path.parent) for path in sorted(folder.glob(f"[!.]*/{RUN_FILE}"))]
    return sorted(runs, key=lambda stored: stored.run.date)


def save_run(run: Run, folder: Path) -> None:
    save_record(run, folder / RUN_FILE)
