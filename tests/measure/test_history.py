import pytest
from toy import commit, core_source, git, publish_wheel, use_upstream

from stepdiff.measure.sources.history import History, release_line
from stepdiff.measure.sources.repository import Repository
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.errors import InputError

CORE = "megatron/core/__init__.py"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    return use_upstream(monkeypatch, tmp_path)


def commits(line):
    return [point.version.commit for point in line.points], line.oldest


def test_releases_come_from_the_index_in_either_order(upstream):
    for release in ("0.8.0", "0.9.0", "0.10.0rc1", "0.10.0", "0.10.1", "0.11.0"):
        publish_wheel(upstream[1], release, {CORE: core_source(1)})
    forwards, backwards = (
        release_line(MEGATRON, "0.9", "0.10.1"),
        release_line(MEGATRON, "0.10.1", "0.9.0"),
    )
    assert [point.requested for point in forwards.points] == ["0.9.0", "0.10.0", "0.10.1"]
    assert (forwards.oldest, backwards.oldest) == (0, 2)
    assert backwards.points == forwards.points[::-1]
    with pytest.raises(InputError, match=r"cannot get megatron-core 0\.12\.0"):
        release_line(MEGATRON, "0.9.0", "0.12.0")


@pytest.mark.parametrize("is_local", [True, False])
def test_commits_go_back_to_the_merge_base_and_on_from_there(
    upstream, tmp_path, monkeypatch, is_local
):
    if not is_local:  # takes the path of a server, whose ends are fetched without their history
        monkeypatch.setattr(Repository, "is_local", False)
    repository = upstream[0]
    main = [commit(repository, {CORE: core_source(n)}) for n in range(4)]
    git(repository, "checkout", "-q", "-b", "release", main[1])
    backport = commit(repository, {"notes": "x"}, tag="core_v0.1.0")
    assert commits(History(MEGATRON, "0.1.0", "main", tmp_path).line()) == (
        [backport, *main[1:]],
        1,
    )
    assert commits(History(MEGATRON, "main", main[0][:8], tmp_path).line()) == (main[::-1], 3)


def test_a_merge_is_one_step_with_its_branch_behind_it(upstream, tmp_path):
    repository = upstream[0]
    base = commit(repository, {CORE: core_source(0)})
    trunk = commit(repository, {"a": "1"})
    git(repository, "checkout", "-q", "-b", "topic", base)
    topic = [commit(repository, {"b": str(n)}) for n in range(2)]
    git(repository, "checkout", "-q", "main")
    git(repository, "merge", "-q", "-m", "merge", "topic")
    merge = git(repository, "rev-parse", "HEAD")
    history = History(MEGATRON, base, "main", tmp_path)
    line = history.line()
    assert commits(line) == ([base, trunk, merge], 0)
    branch = history.branch_merged(line.points[2], line.points[1])
    assert [point.version.commit for point in branch] == [base, *topic]
    assert commits(History(MEGATRON, topic[0], "main", tmp_path).line()) == ([*topic, merge], 0)


def test_a_checkout_ends_in_its_uncommitted_edits(upstream, tmp_path):
    first = commit(upstream[0], {CORE: core_source(0)}, tag="core_v0.1.0")
    fork = tmp_path / "my fork"
    git(tmp_path, "clone", "-q", "--no-tags", upstream[0], fork)
    own = commit(fork, {CORE: core_source(1)})
    assert commits(History(MEGATRON, "0.1.0", str(fork), tmp_path).line()) == ([first, own], 0)
    (fork / CORE).write_text(core_source(2))
    points = History(MEGATRON, "0.1.0", str(fork), tmp_path).line().points
    assert [point.requested for point in points] == [f"{fork}@{first}", f"{fork}@{own}", str(fork)]
    assert str(tmp_path) not in repr([point.version for point in points])


def test_a_forks_branch_does_not_stand_in_for_upstreams_that_is_out_of_reach(upstream, tmp_path):
    commit(upstream[0], {CORE: core_source(0)})
    fork = upstream[0].rename(tmp_path / "fork")
    with pytest.raises(InputError, match="Megatron-LM"):
        History(MEGATRON, "main", str(fork), tmp_path).line()


def test_unrelated_histories_and_unknown_refs_are_refused(upstream, tmp_path):
    repository = upstream[0]
    commit(repository, {CORE: core_source(0)})
    git(repository, "checkout", "-q", "--orphan", "other")
    commit(repository, {CORE: core_source(1)})
    with pytest.raises(InputError, match="share no history"):
        History(MEGATRON, "main", "other", tmp_path).line()
    with pytest.raises(InputError, match="no commit, branch or tag nowhere"):
        History(MEGATRON, "main", "nowhere", tmp_path).line()
