import py_compile
import shutil
from pathlib import Path

import pytest
from toy import answer_patch, commit, core_source, git, make_project, publish_wheel, use_upstream

from stepdiff.case import load_case
from stepdiff.measure.sources.fetch import Sources
from stepdiff.measure.sources.overlays import overlay_for
from stepdiff.measure.sources.repository import Repository
from stepdiff.megatron_facts.layout import BRIDGE, MEGATRON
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
    assert (answer(built), built.sources[MEGATRON].release) == ("'wheel 1.0'", "1.0")


def test_a_release_with_a_script_is_its_tag(overlay, upstream):
    built = overlay("1.0", script="megatron:pretrain.py")
    assert (answer(built), built.sources[MEGATRON].commit) == (
        "1",
        git(upstream, "rev-parse", "core_v1.0"),
    )


def test_a_release_without_a_tag_borrows_its_script_and_says_so(overlay, upstream):
    built = overlay("3.0", script="megatron:pretrain.py")
    assert answer(built) == "'wheel 3.0'"
    assert (built.folder / "pretrain.py").read_text() == "# two\n"
    assert built.sources[MEGATRON].entry_scripts_from == git(upstream, "rev-parse", "main")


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
    assert overlay(first[:9]).sources[MEGATRON].commit == first
    assert answer(overlay(f"{fork.as_uri()}@main")) == "7"
    merged = overlay("main+pull/5/head")
    assert answer(merged) == "2" and (merged.folder / "megatron/core/pr.py").exists()
    with pytest.raises(InputError, match="has no commit, branch or tag nope"):
        overlay("nope")


def test_a_checkout_brings_its_edits_and_is_left_alone(overlay, upstream):
    (upstream / CORE).write_text(core_source(5))
    built = overlay(upstream, patch=answer_patch(5, 6))
    assert answer(built) == "6" and built.sources[MEGATRON].edits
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
    assert built.sources[BRIDGE].release == "0.8"


@pytest.mark.parametrize("offline", [True, False])
def test_a_moved_cache_serves_with_no_repository_or_index(overlay, upstream, tmp_path, offline):
    ref = "main" if offline else git(upstream, "rev-parse", "--short", "main")
    wanted = [(ref, "train.py"), ("3.0", "megatron:pretrain.py"), ("1.0", "train.py")]
    before = [overlay(version, script=script).sources[MEGATRON] for version, script in wanted]
    shutil.copytree(
        tmp_path / "project/cache", tmp_path / "project/moved", copy_function=shutil.copy
    )
    for gone in (tmp_path / "project/cache", upstream, tmp_path / "index"):
        shutil.rmtree(gone)
    after = [
        overlay(v, script=s, cache="moved", offline=offline).sources[MEGATRON] for v, s in wanted
    ]
    assert after == before


@pytest.mark.parametrize("is_local", [True, False])
def test_a_branch_that_is_out_of_reach_or_gone_is_an_error(
    overlay, upstream, monkeypatch, is_local
):
    monkeypatch.setattr(Repository, "is_local", is_local)
    git(upstream, "branch", "topic")
    overlay("topic+core_v1.0")  # which fetches all branches
    git(upstream, "branch", "-D", "topic")
    with pytest.raises(InputError, match="has no commit, branch or tag topic"):
        overlay("topic")
    overlay("main")
    shutil.rmtree(upstream)
    with pytest.raises(InputError, match=r"cannot be asked where main is .* Give --offline"):
        overlay("main")
    assert answer(overlay("main", offline=True)) == "2"


def test_a_wheel_without_the_training_loop_gets_that_of_its_tag(overlay, upstream, tmp_path):
    loop = "megatron/training/__init__.py"
    commit(upstream, {loop: "three"}, tag="core_v3.0")
    commit(upstream, {loop: "later"})
    upstream.rename(tmp_path / "away")
    assert not (overlay("3.0").folder / loop).exists()  # the core alone still serves
    (tmp_path / "away").rename(upstream)
    built = overlay("3.0")
    assert (answer(built), (built.folder / loop).read_text()) == ("'wheel 3.0'", "three")
    assert overlay("3.0", offline=True) == built


def swap_bytes(file):
    file.write_bytes(file.read_bytes()[::-1])


@pytest.mark.parametrize("damage", [swap_bytes, lambda file: file.write_bytes(b""), Path.unlink])
@pytest.mark.parametrize("files", ["**/*.json", "**/*.py", "git/*/objects/**/* *s/*/source.json"])
def test_a_damaged_cache_is_rebuilt(overlay, tmp_path, monkeypatch, files, damage):
    monkeypatch.setattr(Repository, "is_local", False)
    before, cache = overlay("main", patch=answer_patch(2, 3)), tmp_path / "project/cache"
    found = [file for pattern in [*files.split(), "refs/*"] for file in cache.glob(pattern)]
    for file in filter(Path.is_file, found):
        file.chmod(0o644)
        damage(file)
    after = overlay("main", patch=answer_patch(2, 3))
    assert (after, answer(after), answer(overlay("main"))) == (before, "3", "2")


def test_cut_off_bytecode_and_a_killed_gits_lock_are_removed(
    overlay, upstream, tmp_path, monkeypatch
):
    monkeypatch.setattr(Repository, "is_local", False)
    monkeypatch.setattr("stepdiff.measure.sources.repository._OTHER_FETCH_S", 0, raising=False)
    bytecode = Path(py_compile.compile(overlay("main").folder / CORE))
    bytecode.write_bytes(bytecode.read_bytes()[:30])
    overlay("main")
    assert not bytecode.exists()
    (next(tmp_path.glob("project/cache/git/*/")) / "shallow.lock").touch()
    commit(upstream, {CORE: core_source(8)})
    assert answer(overlay("main")) == "8"


def test_a_urls_secrets_are_not_in_the_cache(overlay, upstream, tmp_path, monkeypatch):
    git(tmp_path, "clone", "-q", "--bare", upstream, "fork?sig=hunter2")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, token in enumerate(["hunter2" * 80, "hunter3"]):
        host = f"https://me:{token}@example.invalid/"
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", f"url.{tmp_path.as_uri()}/.insteadOf")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", host)
    for token, offline in [("hunter2" * 80, False), ("hunter3", True), ("hunter3", False)]:
        version = f"https://me:{token}@example.invalid/fork?sig=hunter2@main"
        assert answer(overlay(version, offline=offline)) == "2"
    wheel = shutil.copytree(tmp_path / "index/megatron-core", tmp_path / "hunter2")
    wheel = next(wheel.glob("*-3.0-*.whl")).as_uri()
    overlay("main", more=f'pins = ["megatron-core @ {wheel}"]')
    paths = list((tmp_path / "project/cache").rglob("*"))
    assert not [
        p for p in paths if "hunter" in p.name or (p.is_file() and b"hunter" in p.read_bytes())
    ]
    assert len(list(tmp_path.glob("project/cache/git/*/"))) == 1


def test_what_cannot_be_had_is_refused_by_name(overlay):
    with pytest.raises(InputError, match=r"cannot get megatron-core 9\.9"):
        overlay("9.9")
    with pytest.raises(InputError, match="stepdiff prepare"):
        overlay("1.0", offline=True)
    with pytest.raises(InputError, match=r"has no script megatron:gone\.py"):
        overlay("main", script="megatron:gone.py")
