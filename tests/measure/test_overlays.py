import shutil

import pytest
from toy import answer_patch, commit, core_source, git, make_project, publish_wheel, use_upstream

from stepdiff.case import load_case
from stepdiff.measure.sources.fetch import Sources
from stepdiff.measure.sources.overlays import overlay_for
from stepdiff.measure.sources.repository import Repository
from stepdiff.records.errors import InputError

CORE = "megatron/core/__init__.py"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    repository, index = use_upstream(monkeypatch, tmp_path)
    commit(repository, {CORE: core_source(1), "pretrain.py": "# one\n"}, tag="core_v1.0")
    commit(repository, {CORE: core_source(2), "pretrain.py": "# two\n"})
    for release in ("1.0", "3.0"):
        publish_wheel(index, release, {CORE: core_source(f"'wheel {release}'")})
    return repository


@pytest.fixture
def overlay(tmp_path, upstream):
    def build(version, more="", script="train.py", patch=None, offline=False, cache="cache"):
        text = f'script = "{script}"\n[arms.baseline]\n[arms.candidate]\nmegatron = "{version}"\n'
        text += 'patches = ["fix.patch"]\n' * bool(patch)
        folder = make_project(tmp_path / "project", text + more).cases / "toy"
        (folder / "fix.patch").write_bytes((patch or "").encode())
        case = load_case(folder)
        sources = Sources(tmp_path / "project" / cache, offline)
        return overlay_for(case, list(case.settings.values())[-1], case.candidate, sources)

    commit(tmp_path / "project", {})  # git treats a cache inside a repository differently
    return build


def answer(overlay):
    return (overlay.folder / CORE).read_text().rpartition("= ")[2].strip()


def test_a_release_is_its_wheel(overlay):
    built = overlay("1.0")
    assert (answer(built), built.megatron.release) == ("'wheel 1.0'", "1.0")


def test_a_release_with_a_script_is_its_tag(overlay, upstream):
    built = overlay("1.0", script="megatron:pretrain.py")
    assert (answer(built), built.megatron.commit) == ("1", git(upstream, "rev-parse", "core_v1.0"))


def test_a_release_without_a_tag_borrows_its_script_and_says_so(overlay, upstream):
    built = overlay("3.0", script="megatron:pretrain.py")
    assert answer(built) == "'wheel 3.0'"
    assert (built.folder / "pretrain.py").read_text() == "# two\n"
    assert built.megatron.entry_scripts_from == git(upstream, "rev-parse", "main")


@pytest.mark.parametrize("is_local", [True, False])
def test_refs_forks_and_pull_requests(overlay, upstream, tmp_path, monkeypatch, is_local):
    if not is_local:  # takes the path of a server, which is fetched from and not read in place
        monkeypatch.setattr(Repository, "is_local", False)
    first = git(upstream, "rev-parse", "core_v1.0")
    fork = tmp_path / "fork"
    git(tmp_path, "clone", "-q", upstream, fork)
    commit(fork, {CORE: core_source(7)})
    git(upstream, "checkout", "-q", "--detach", first)
    git(
        upstream, "update-ref", "refs/pull/5/head", commit(upstream, {"megatron/core/pr.py": "1\n"})
    )

    assert answer(overlay("main")) == "2"
    assert overlay(first[:9]).megatron.commit == first
    assert answer(overlay(f"{fork.as_uri()}@main")) == "7"
    merged = overlay("main+pull/5/head")
    assert answer(merged) == "2" and (merged.folder / "megatron/core/pr.py").exists()
    with pytest.raises(InputError, match="has no commit, branch or tag nope"):
        overlay("nope")


def test_a_checkout_brings_its_edits_and_is_left_alone(overlay, upstream):
    (upstream / CORE).write_text(core_source(5))
    built = overlay(upstream, patch=answer_patch(5, 6))
    assert answer(built) == "6" and built.megatron.edits
    assert (upstream / CORE).read_text() == core_source(5)
    assert git(upstream, "status", "--porcelain") == f"M {CORE}"


@pytest.mark.parametrize(
    ("patch", "state", "result"),
    [
        (answer_patch(2, 3), "applied", "3"),
        (answer_patch(2, 3).replace("\n", "\r\n").rstrip(), "applied", "3"),
        (answer_patch(1, 2), "already merged", "2"),
        (answer_patch(8, 9), "does not apply", "2"),
    ],
)
def test_what_became_of_a_patch_is_recorded(overlay, patch, state, result):
    built = overlay("main", patch=patch)
    assert (built.patches[0].state, answer(built)) == (state, result)
    assert bool(built.nothing_to_test) == (state != "applied")
    assert answer(overlay("main")) == "2"


def test_rewording_a_patch_keeps_its_overlay(overlay):
    patch = answer_patch(2, 3)
    assert overlay("main", patch=patch) == overlay("main", patch=f"Better words\n{patch}")


def test_pins_and_bridge_join_the_overlay(overlay, tmp_path):
    publish_wheel(tmp_path / "index", "2.0", {"engine/__init__.py": ""}, name="engine")
    publish_wheel(tmp_path / "index", "0.8", {"megatron/bridge/x.py": ""}, name="megatron-bridge")
    built = overlay("1.0", more='pins = ["engine==2.0"]\n[settings.b]\nbridge = "0.8"')
    assert all((built.folder / name).exists() for name in ("engine", "megatron/bridge", CORE))
    assert built.bridge.release == "0.8"


@pytest.mark.parametrize("offline", [True, False])
def test_a_moved_cache_serves_with_no_repository_or_index(overlay, upstream, tmp_path, offline):
    wanted = [("main", "train.py"), ("3.0", "megatron:pretrain.py"), ("1.0", "train.py")]
    before = [overlay(version, script=script).megatron for version, script in wanted]
    (tmp_path / "project/cache").rename(tmp_path / "project/moved")
    shutil.rmtree(upstream)
    shutil.rmtree(tmp_path / "index")
    after = [overlay(v, script=s, cache="moved", offline=offline).megatron for v, s in wanted]
    assert after == before


def test_what_cannot_be_had_is_refused_by_name(overlay):
    with pytest.raises(InputError, match=r"cannot get megatron-core 9\.9"):
        overlay("9.9")
    with pytest.raises(InputError, match="stepdiff prepare"):
        overlay("1.0", offline=True)
    with pytest.raises(InputError, match=r"has no script megatron:gone\.py"):
        overlay("main", script="megatron:gone.py")
