from types import SimpleNamespace

from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.pipeline import DataFlow
from stepdiff.records.recordings.fingerprints import Call, Place, Role


def rank_with(chunks):
    """Chunk n takes tensor n, and gives tensor n + 1."""
    rows = {
        Place(Call(1, 0, f"chunk{chunk}", 0), role, "0"): chunk + (role == Role.OUTPUT)
        for chunk in chunks
        for role in (Role.INPUT, Role.OUTPUT)
    }
    ones = [1] * 5
    return SimpleNamespace(
        rows=rows, hashes=range(5), sizes=ones, norms=ones, last_bits=ones, sources={}
    )


def test_interleaved_stages_are_ordered_by_their_tensors_whatever_their_ranks():
    flow = DataFlow({0: rank_with([1, 3]), 1: rank_with([0, 2])}, step=1)

    def in_order(phase, role):
        def gap(chunk):
            place = Place(Call(1, 0, f"chunk{chunk}", 0), role, "0")
            return Gap(1 - chunk % 2, place, phase, 1, 0, 1, 1, 0, is_exact=False)

        return sorted([2, 0, 3, 1], key=lambda chunk: flow.order(gap(chunk)))

    assert flow.is_a_pipeline
    assert in_order("forward", Role.OUTPUT) == [0, 1, 2, 3]
    assert in_order("backward", Role.INPUT_GRADIENT) == [3, 2, 1, 0]
