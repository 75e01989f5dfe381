import pytest
from allocator import MIB, Allocator, churn

from stepdiff.analyze.memory.ledger import memory_ledger
from stepdiff.read.snapshot import read_snapshot

MAIN = "lab/loop.py:main"


@pytest.fixture
def ledger(tmp_path):
    def ledger(a, b):
        return memory_ledger(*(read_snapshot(side.save(tmp_path / "s.pickle")) for side in (a, b)))

    return ledger


def train(kept=0, bucket=0, logits=4, steps=2, **options):
    """Sizes are in MiB."""
    allocator = Allocator(expandable=True, **options)
    allocator.alloc(8 * MIB, MAIN, "lab/net.py:build")
    outputs = []
    for _ in range(steps):
        for block in outputs:
            allocator.free(block)
        outputs = [allocator.alloc(MIB, MAIN, "lab/net.py:remember") for _ in range(kept)]
        transient = [allocator.alloc(logits * MIB, MAIN, "lab/net.py:loss")]
        transient += [allocator.alloc(MIB, MAIN, "lab/fsdp.py:gather", "lab/fsdp.py:allocate")]
        path = [MAIN, "lab/fsdp.py:reduce", "lab/fsdp.py:allocate", "torch/storage.py:resize_"]
        transient += [allocator.alloc(MIB, *path) for _ in range(bucket)]
        for block in transient:
            allocator.free(block)
        allocator.optimizer_step()
    return allocator


def test_rows_tell_held_from_transient_and_name_the_path_that_grew(ledger):
    found = ledger(train(), train(kept=3, bucket=9, logits=2))
    assert [
        (row.site, row.a / MIB, row.b / MIB, row.held_delta_bytes / MIB) for row in found.rows
    ] == [
        ("lab/fsdp.py:allocate", 1, 10, 0),
        ("lab/net.py:remember", 0, 3, 3),
        ("lab/net.py:loss", 4, 2, 0),
    ]
    assert found.rows[0].call_path[1::2] == ("lab/fsdp.py:reduce", "torch/storage.py:resize_")
    assert (found.b.held_bytes, found.b.transient_bytes) == (11 * MIB, 12 * MIB)
    assert found.warnings == []


@pytest.mark.parametrize("seed", range(10))
def test_rows_add_up_and_swapping_flips_their_signs(ledger, seed):
    a, b = churn(seed), churn(seed + 100)
    forward, backward = ledger(a, b), ledger(b, a)
    deltas = [row.delta_bytes for row in forward.rows]
    assert sum(deltas) == forward.gap_bytes == b.peak - a.peak
    assert deltas == sorted(deltas, reverse=True)
    held = sum(row.held_delta_bytes for row in forward.rows)
    assert held == forward.b.held_bytes - forward.a.held_bytes
    assert {(r.site, r.delta_bytes, r.held_delta_bytes, r.call_path) for r in forward.rows} == {
        (r.site, -r.delta_bytes, -r.held_delta_bytes, r.call_path) for r in backward.rows
    }


@pytest.mark.parametrize(
    "prefix",
    [
        "/usr/local/lib/python3.10/dist-packages",
        "/home/ann/my checkout",
        "/cache/overlays/0123456789abcdef",
        "C:\\Users\\ann\\venv\\Lib\\site-packages",
    ],
)
def test_moved_lines_and_install_paths_change_nothing(ledger, prefix):
    moved = {"prefix": prefix, "first_line": 500}
    assert ledger(churn(1), churn(2, **moved)).rows == ledger(churn(1), churn(2)).rows
    assert ledger(churn(1), churn(1, **moved)).rows == []


def test_scripts_in_different_folders_match(ledger):
    assert ledger(churn(1, prefix="/home/ann/v1"), churn(1, prefix="/scratch/b/v2")).rows == []


def test_warnings_name_their_side(ledger):
    blind = Allocator()
    blind.alloc(MIB)
    blind.alloc(MIB)
    assert ledger(train(), blind).warnings == [
        "Snapshot B: 100% of the peak has no stack, so no site gets the blame."
    ]
    assert ledger(blind, blind).warnings[0].startswith("Both snapshots: ")
    assert "single step" in ledger(train(steps=1), train()).warnings[0]


def peaking(*at_peak, earlier=()):
    """Each is a size in MiB and the call path below MAIN."""
    allocator = Allocator(expandable=True)
    for size, *path in earlier:
        allocator.free(allocator.alloc(size * MIB, MAIN, *path))
    for size, *path in [(50, "lab/net.py:build"), *at_peak]:
        allocator.alloc(size * MIB, MAIN, *path)
    return allocator


def changes(found):
    return [(row.site, row.delta / MIB, row.formerly) for row in found.rows]


@pytest.mark.parametrize(
    "after",
    [
        [(20, "lab/net.py:attend_to")],
        [(20, "lab/attention.py:attend")],
        [(7, "lab/net.py:scores"), (13, "lab/net.py:mix")],
        [(7, "lab/net.py:attend"), (13, "lab/net.py:attend", "lab/net.py:mix")],
    ],
    ids=["renamed", "moved", "split", "helper"],
)
def test_a_function_under_another_name_is_no_new_cost(ledger, after):
    a = peaking((20, "lab/net.py:attend"), (2, "lab/net.py:loss"))
    b = peaking(*after, (5, "lab/net.py:loss"))
    assert changes(ledger(a, b)) == [("lab/net.py:loss", 3, ())]
    assert changes(ledger(b, a)) == [("lab/net.py:loss", -3, ())]


def test_a_renamed_function_answers_for_what_it_added(ledger):
    found = ledger(peaking((20, "lab/net.py:attend")), peaking((26, "lab/net.py:attend_to")))
    assert changes(found) == [("lab/net.py:attend_to", 6, ("lab/net.py:attend",))]
    assert (found.rows[0].a, found.rows[0].held_delta_bytes) == (20 * MIB, 6 * MIB)


def test_a_peak_at_another_moment_is_no_renaming(ledger):
    loss, reduce = (20, "lab/net.py:loss"), (30, "lab/fsdp.py:reduce")
    found = ledger(peaking(loss), peaking(reduce, earlier=[loss]))
    assert changes(found) == [("lab/fsdp.py:reduce", 30, ()), ("lab/net.py:loss", -20, ())]
