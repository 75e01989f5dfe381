"""A PyTorch profiler trace, folded into one call tree for a typical step."""

from msgspec import Struct

FORMAT = 1
PHASES = ("forward", "backward", "optimizer", "other")

ROOT = "(outside any site)"
STAND_INS = "(stand-in collectives)"
# The probe's stand-ins each have a row, by the start of their frames' path.
STAND_IN_ROWS = {
    "stepdiff/probe/fake_peers": STAND_INS,
    "stepdiff/probe/missing/hybrid_ep": "(stand-in for DeepEP)",
    "stepdiff/probe/missing/grouped_gemm": "(stand-in grouped GEMM)",
}
GARBAGE = "(garbage collection)"  # where Python set one off by itself
COMMUNICATION = "(communication)"
ISSUING = "(issuing collectives)"
LATENESS = "(waiting for other ranks)"
COMMUNICATION_OR_LATENESS = "(communication or waiting)"


class Calls(Struct):
    """What the profiler recorded at each node, summed over the steps."""

    python: list[int]
    builtin: list[int]
    operator: list[int]
    runtime: list[int]  # calls into CUDA


class CallTree(Struct):
    """Columns with one entry a node. Parents come before their children; node 0 is the root.

    A node is a site, or a leaf that holds all that a site spent in one library function.
    Times are a node's own, in microseconds a step; counts are summed over the steps.
    """

    parent: list[int]
    name: list[int]  # into Trace.names
    phase: list[int]  # into PHASES
    entered: list[int]
    host_us: list[int]  # as profiled, without waiting for the GPU or for gloo
    wait_us: list[int]
    gpu_us: list[int]  # its share of the time when the GPU was busy
    syncs: list[int]
    calls: Calls


class Launches(Struct):
    """Columns with one entry for each kind of GPU work that a node launched."""

    node: list[int]
    name: list[int]  # into Trace.kernel_names
    gpu_us: list[int]


class Transfers(Struct):
    """Columns with one entry for each collective of the counted steps, in the order issued.

    An entry is a communication kernel, or a wait for gloo. Its times include waiting for other
    ranks.
    """

    node: list[int]
    exposed_us: list[int]  # with no compute beside it
    awaited_us: list[int]  # of that, while the host was blocked
    on_gpu: list[bool]


class Gpu(Struct, frozen=True):
    """What the GPU did in one step."""

    compute_us: float  # copies included
    exposed_communication_us: float  # with no compute beside it
    kernels: float


class CallCosts(Struct, frozen=True):
    """The microseconds that the profiler adds to one call of each kind."""

    python: float
    builtin: float
    operator: float
    runtime: float


class Trace(Struct, kw_only=True):
    stepdiff_trace: int = FORMAT
    steps: int  # distinct ProfilerStep markers
    kernels: int  # in the whole file, without memcpy and memset
    kernel_us: float
    rank: int | None
    counted_steps: int  # markers with work in them; without markers, the optimizer's steps
    step_us: float  # as profiled
    python_stacks: bool
    waiting_us: float  # a step, for other ranks: exposed on the GPU, or inside gloo's collectives
    gpu: Gpu | None
    call_costs: CallCosts | None  # if they were measured in the profiled process
    names: list[str]
    sites: int  # this many of the names come first and are sites; the rest are library functions
    kernel_names: list[str]
    tree: CallTree
    launches: Launches
    world_size: int | None = None
    device: str = ""  # the model of the machine's GPUs
    transfers: Transfers
    mean_host_us: list[int]  # by node; `tree.host_us` is that of a typical step
    steps_host_us: list[list[int]]  # for each step, by site
    warnings: list[str] = []  # what a reader of its collectives' times must know
