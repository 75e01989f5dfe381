"""What explanation.md asserts. Each public function is checked on the runs at hand."""

from stepdiff.analyze.evidence import Evidence, NotTested

WRAP = "dbuffer.py:get_dtensor"
RANGE = "dbuffer.py:_get_owned_range"
OWNER = "module_utils.py:get_parameter_owner"
EXPERTS = "gemm.py:general_grouped_gemm"


def the_version_is_the_one_described(runs: Evidence) -> bool:
    """Both sides are megatron-core 0.21.0, whose source the explanation describes."""
    runs.time_change("v2")
    return runs.version("v1") == runs.version("v2") == "0.21.0"


def v2_is_slower(runs: Evidence) -> bool:
    """v2's step is longer than v1's, with a 95% interval that excludes zero."""
    # An interval that ends far below the reported 18% is an answer, even if it includes zero.
    change = runs.time_change("v2")
    return False if change.low <= 0 and change.high < 0.05 else runs.is_slower("v2")


def the_experts_cost_both_sides_alike(runs: Evidence) -> bool:
    """The experts' GEMMs, which sharding does not touch, differ by under 2% of a step."""
    if not runs.calls("v1", EXPERTS):
        raise NotTested("the grouped GEMM needs a GPU", wrong_world=True)
    return abs(runs.time_row(EXPERTS)) < 0.02 * runs.step("v1")


def the_host_sets_the_pace(runs: Evidence) -> bool:
    """On both sides the GPU is busy for less than a quarter of the step."""
    return all(runs.gpu_busy(arm) / runs.step(arm) < 0.25 for arm in ("v1", "v2"))


def v2_rebuilds_gradient_dtensors(runs: Evidence) -> bool:
    """v2 builds gradient DTensors in every step, and that takes over 3% of it."""
    rebuilds = runs.calls("v1", WRAP) == 0 < runs.calls("v2", WRAP)
    return rebuilds and runs.time_row(WRAP) > 0.03 * runs.step("v2")


def v2_repeats_its_bookkeeping(runs: Evidence) -> bool:
    """v2 finds ranges and owners hundreds of times a step; patched, under half as often."""
    return all(
        runs.calls("v2", site) > max(200, 2 * runs.calls("v2-patched", site))
        for site in (RANGE, OWNER)
    )


def v2_makes_fewer_calls(runs: Evidence) -> bool:
    """v2 makes fewer calls in a step than v1, counting Python's, builtins and operators."""
    return runs.time_side("v2").calls < runs.time_side("v1").calls


def the_first_patch_saves_time(runs: Evidence) -> bool:
    """Building those DTensors once shortens v2's step, with a 95% interval that excludes zero."""
    return runs.is_faster("v2-first-patch", "v2")


def the_patches_save_time(runs: Evidence) -> bool:
    """All the patches together shorten v2's step, with a 95% interval that excludes zero."""
    return runs.is_faster("v2-patched", "v2")


def patched_v2_is_faster_than_v1(runs: Evidence) -> bool:
    """With every patch, v2 is faster than v1, with a 95% interval that excludes zero."""
    return runs.is_faster("v2-patched", "v1")


def ddp_is_faster_than_v1(runs: Evidence) -> bool:
    """DDP with the distributed optimizer is faster than v1."""
    return runs.is_faster("ddp", "v1")


def exact_patches_change_no_bit(runs: Evidence) -> bool:
    """The patches that keep the arithmetic leave every rank's parameters bit-identical."""
    return runs.same_parameters("v2-exact-patches", "v2")


def the_patches_keep_the_grad_norm(runs: Evidence) -> bool:
    """With every patch, step 1's grad norm stays within 1e-5 at full precision."""
    return runs.first_grad_norm_deviation("v2-patched", "v2") < 1e-5


def the_patches_keep_the_peak(runs: Evidence) -> bool:
    """With every patch, peak memory stays within 1%."""
    return abs(runs.peak_change("v2-patched", "v2")) < 0.01


def a_flat_mesh_explains_the_reported_saving(runs: Evidence) -> bool:
    """With experts on a 1-D mesh, and only then, v2's saving is within 5 points of the reported."""
    quotes = runs.case.upstream.quotes if runs.case.upstream else ()
    quote = next(quote for quote in quotes if quote.figure == "allocated_bytes")
    reported = float(quote.candidate or 0) / float(quote.baseline or 1) - 1
    runs.reserved("v2")  # a GPU's workspaces are part of the reported figures
    flat, hybrid = (runs.held_change(arm, "v1") for arm in ("v2-flat-experts", "v2"))
    return abs(flat - reported) < 0.05 < abs(hybrid - reported)


def the_rest_of_the_memory_is_a_constant(runs: Evidence) -> bool:
    """v1, v2 and DDP exceed their expected bytes by the same amount, within 2% of what v1 holds."""
    rest = [runs.held(arm) - runs.expected(arm) for arm in ("v1", "v2", "ddp")]
    return min(rest) > 0 and max(rest) - min(rest) < 0.02 * runs.held("v1")


def stand_in_collectives_cost_both_sides_alike(runs: Evidence) -> bool:
    """The stand-ins for collectives cost v1 and v2 the same, within 2% of a step."""
    ledger = runs.time_ledger()
    return abs(ledger.b.stand_ins_ms - ledger.a.stand_ins_ms) < 0.02 * ledger.a.step_ms


def a_replayed_graph_is_faster(runs: Evidence) -> bool:
    """A captured full-iteration graph shortens the step of both v1 and v2."""
    return all(runs.is_faster(f"{arm}-graphs", arm) for arm in ("v1", "v2"))


def the_patches_save_time_under_a_graph(runs: Evidence) -> bool:
    """Under a replayed graph v2 is still slower than v1, and the patches still shorten its step."""
    slower = runs.is_slower("v2-graphs", "v1-graphs")
    return slower and runs.is_faster("v2-patched-graphs", "v2-graphs")


def a_collecting_reset_slows_both_sides_alike(runs: Evidence) -> bool:
    """Resetting the graph in every step as 0.20.1 does adds the same to v1 and v2, within 20%."""
    if not all(runs.is_slower(f"{arm}-graphs-collecting", arm) for arm in ("v1", "v2")):
        return False
    v1, v2 = (runs.time_gap(arm, f"{arm}-graphs-collecting") for arm in ("v1", "v2"))
    return abs(v2 - v1) < 0.2 * v1


def the_collection_is_the_cost_of_the_reset(runs: Evidence) -> bool:
    """Without its garbage collection, that reset adds less than a tenth as much."""
    alone, collecting = (runs.time_gap("v2", f"v2-graphs-{arm}") for arm in ("reset", "collecting"))
    return runs.is_faster("v2-graphs-reset", "v2-graphs-collecting") and alone < 0.1 * collecting


def v1_as_posted_cannot_be_captured(runs: Evidence) -> bool:
    """v1's capture fails as posted, and succeeds with Megatron-LM's two settings for graphs."""
    return "capture" in runs.error("v1-graphs-as-posted") and runs.status("v1-graphs") == "ok"
