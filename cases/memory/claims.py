"""What explanation.md asserts. Each public function is checked on the runs at hand."""

from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.megatron_facts.model_shape import count_parameters, model_shape

BUCKETS = "param_and_grad_buffer.py:allocate"
FP32_BYTES = 4
SAME = 0.02  # peaks this close count as equal
REGRESSION = 0.10


def the_versions_are_the_reported_ones(runs: Evidence) -> bool:
    """The two sides are 0.14.0 and 0.16.0, whose source the explanation describes."""
    runs.peak_change("new")
    return (runs.version("old"), runs.version("new")) == ("0.14.0", "0.16.0")


def old_refuses_the_script(runs: Evidence) -> bool:
    """The older version fails an assertion on the script as posted, and runs it with the flag."""
    runs.peak("old")
    return "AssertionError" in runs.error("old-as-posted")


def the_peak_grew(runs: Evidence) -> bool:
    """The newer version, as posted, peaks over 10% higher than the older one with the flag."""
    return runs.peak_change("new") > REGRESSION


def buckets_hold_every_gradient(runs: Evidence) -> bool:
    """Temporary buckets lead the ledger, with four bytes for each of the model's parameters."""
    parameters = count_parameters(model_shape(runs.case.model, runs.args("new"))).total
    alive = sum(row.b_bytes for row in runs.memory_ledger().rows if row.site.endswith(BUCKETS))
    leads = runs.first_memory_site().endswith(BUCKETS)
    return leads and abs(alive / (FP32_BYTES * parameters) - 1) < SAME


def the_flag_restores_the_peak(runs: Evidence) -> bool:
    """With `--overlap-grad-reduce` on both, the two versions peak within 2% of each other."""
    return _closes_the_gap(runs, "new-with-flag")


def the_patch_restores_the_peak(runs: Evidence) -> bool:
    """The patch, with no flag, brings the newer version within 2% of the older one's peak."""
    return _closes_the_gap(runs, "new-patched")


def the_cause_alone_regresses_old(runs: Evidence) -> bool:
    """Adding only the late overlap to the older version reproduces at least 90% of the gap."""
    return _keeps_the_gap(runs, "old-with-cause")


def expert_grouping_is_not_the_cause(runs: Evidence) -> bool:
    """At least 90% of the gap remains without the newer version's grouping of experts."""
    return _keeps_the_gap(runs, "new-without-expert-grouping")


def parameter_hooks_are_not_the_cause(runs: Evidence) -> bool:
    """At least 90% of the gap remains without the newer version's per-parameter hooks."""
    return _keeps_the_gap(runs, "new-without-parameter-hooks")


def the_state_is_as_expected(runs: Evidence) -> bool:
    """Between steps, both sides hold within 3% of what the model's shape predicts."""
    return all(abs(runs.expected(arm) / runs.held(arm) - 1) < 0.03 for arm in ("old", "new"))


def reserved_memory_grew_more(runs: Evidence) -> bool:
    """Peak reserved memory grew by more bytes than peak allocated memory."""
    return runs.reserved("new") - runs.reserved("old") > runs.memory_gap() > 0


def the_patch_keeps_the_training(runs: Evidence) -> bool:
    """With real ranks on a GPU, the patch keeps the loss within 0.1%, and moves step 1's grad norm
    at most twice as far as a rerun of the baseline does."""
    return _trains_alike(runs, "new-patched", "new")


def the_patches_keep_the_first_grad_norm(runs: Evidence) -> bool:
    """With real ranks on a CPU, where a run repeats exactly, the patches to either release keep
    step 1's grad norm within 1e-5."""
    if runs.on_gpu:
        raise NotTested("a GPU's kernels do not repeat exactly", wrong_world=True)
    return all(runs.first_grad_norm_deviation(arm) < 1e-5 for arm in ("new-patched", "latest-lean"))


def it_came_in_0_16_and_eased_in_0_20(runs: Evidence) -> bool:
    """As posted, 0.15 fails, 0.16 to 0.19 keep the gap, and later releases have under half."""
    sweep = {
        int(arm.megatron.split(".")[1]): name
        for name, arm in runs.case.arms.items()
        if arm.sweep == "as-posted"
    }
    if not sweep.keys() >= set(range(15, 22)):
        raise NotTested("the sweep does not cover 0.15 to 0.21")
    return (
        "AssertionError" in runs.error(sweep[15])
        and all(_keeps_the_gap(runs, sweep[minor]) for minor in range(16, 20))
        and all(runs.memory_gap(b=sweep[minor]) < runs.memory_gap() / 2 for minor in (20, 21))
    )


def latest_has_less_of_the_gap(runs: Evidence) -> bool:
    """The latest release, as posted, has under half of the gap, yet more than 2% is left."""
    left = runs.peak_change("latest", "old")
    return SAME < left < runs.peak_change("new") / 2


def the_order_still_costs_latest(runs: Evidence) -> bool:
    """In the latest release the patch saves over 2% of the peak, and the flag saves the same."""
    like_the_flag = abs(runs.peak_change("latest-patched", "latest-with-flag")) < 0.005
    return runs.peak_change("latest-patched", "latest") < -SAME and like_the_flag


def latest_can_go_below_old(runs: Evidence) -> bool:
    """With the second patch and its flag too, the latest release peaks below the older version."""
    return runs.peak_change("latest-lean", "old") < 0


def the_lean_patches_keep_the_training(runs: Evidence) -> bool:
    """With real ranks on a GPU, those patches too keep the loss within 0.1%, and move step 1's
    grad norm at most twice as far as a rerun of the baseline does."""
    return _trains_alike(runs, "latest-lean", "latest")


def _closes_the_gap(runs: Evidence, arm: str) -> bool:
    return abs(runs.peak_change(arm, "old")) < SAME and the_peak_grew(runs)


def _keeps_the_gap(runs: Evidence, arm: str) -> bool:
    return runs.memory_gap(b=arm) >= 0.9 * runs.memory_gap() and the_peak_grew(runs)


def _trains_alike(runs: Evidence, arm: str, against: str) -> bool:
    noise = max(2 * runs.first_grad_norm_deviation("control"), 1e-5)
    return (
        runs.loss_deviation(arm, against) < 1e-3
        and runs.first_grad_norm_deviation(arm, against) < noise
    )
