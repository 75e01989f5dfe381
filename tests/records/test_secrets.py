import gzip

import pytest

from stepdiff.analyze.question import Caveat
from stepdiff.case.versions import public_name
from stepdiff.records.secrets import could_be, holds_secret, is_secret_name, learn, redact
from stepdiff.records.secrets import files as secret_files
from stepdiff.report.outline.public import public_caveat


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "--api-key", "logger.wandb_key", "MY_KEY", "DB_PASSWORD"]
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["--moe-token-dispatcher-type", "--tokenizer-type", "eod_token", "--add-key-bias"]
)
def test_megatrons_own_names_are_no_secrets(name):
    assert not is_secret_name(name)


def test_both_spellings_of_a_flag_are_redacted_however_short_the_value():
    args = ["--hf-token", "abc", "--password=pw", "--use-auth-token", "--lr", "1"]
    hidden = ["--hf-token", "(redacted)", "--password=(redacted)", "--use-auth-token", "--lr", "1"]
    assert redact(args) == hidden


def test_well_known_tokens_are_found_without_a_name():
    assert redact("using hf_" + "a" * 30) == "using (redacted)"


def test_common_values_of_secrets_do_not_mangle_other_text(monkeypatch, tmp_path):
    variables = {"TOKENIZERS_PARALLELISM": "disabled", "DB_PASSWORD": "baseline", "USE_AUTH": "1"}
    variables |= {"PIN_SECRET": "1048576", "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path)}
    variables |= {"CACHE_KEY": "d98e8a64dd3b1a4c", "HUB_TOKEN": "zebrafi"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    learn()
    innocent = [
        *list(variables.values())[:-1],
        *("--tokenizer-type", "NullTokenizer", "--image-token", "32000", "pull/5102/head"),
        "zebrafish",
        "time per token: 0.52 | unexpected token: end",
        "https://example.org:8080/x/y.git@main",
        "secret or unknown, so export before running: HF_TOKEN",
        "login(token=args.token, add_class_token=add_class_token)",
    ]
    assert redact(innocent) == innocent
    assert redact("DB_PASSWORD=baseline") == "DB_PASSWORD=(redacted)"
    assert redact("as zebrafi.") == "as (redacted)."


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ('api_key: str = "zq8-literal"', True),
        ('os.environ["HF_TOKEN"] = "zq8-literal"', True),
        ('URL = "https://me:zq8-literal@example.invalid"', True),
        ('KEY = "-----BEGIN PRIVATE KEY-----\\nMIIEvQIBADANzq8"', True),
        ("client(api_key=my_own_key, password=os.getenv('DB_PASSWORD'))", False),
        ('METADATA_KEY = "_extra_state"  # https://example.org/docs?page=2', False),
        ('url = f"https://{user}:{password}@host" or "ssh://git@host/x"', False),
        ("add_argument('--fim-prefix-token', type=str, default='<fim_prefix>')", False),
    ],
)
def test_which_source_lines_hold_a_secret(line, is_secret):
    assert holds_secret(f"+    {line}\n") == is_secret


def test_a_stored_value_matches_what_it_was_made_from():
    assert could_be(["--to", "https://(redacted)@h/x"], ("--to", "https://a:b@h/x"))
    assert not could_be(["--to", "https://(redacted)@h/x"], ("--to", "https://a:b@h/y"))
    assert not could_be({"A": "(redacted)"}, {"A": "1", "B": "2"})


def test_a_versions_name_keeps_its_ref_and_loses_the_rest():
    name = public_name("https://me:p@example.org/x?k=1@fix")
    assert name == redact(name) == "https://(redacted)@example.org/x?(redacted)@fix"
    assert public_name("https://me:p@example.org/x") == "https://(redacted)@example.org/x@HEAD"


def test_a_public_caveat_keeps_modules_but_no_host():
    text = "Only node7.lab.example runs `decoder.layers.5.mlp`"
    said = public_caveat(Caveat(text, names_modules=True))
    assert said == "Only (left out) runs `decoder.layers.5.mlp`"
    assert public_caveat(Caveat("no `node7.lab.example`")) == "no `(left out)`"


def test_a_public_caveat_keeps_a_pull_request():
    said = public_caveat(Caveat("In main+pull/5102/head: no /home/pull/1/head"))
    assert said == "In main+pull/5102/head: no (left out)"


def test_a_secret_across_two_blocks_of_a_recording_is_masked(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_files, "_BLOCK_BYTES", 2**15)
    monkeypatch.setenv("HUB_TOKEN", "zq8-across-blocks")
    before = b"." * (2**15 - 5)
    (file := tmp_path / "trace.gz").write_bytes(gzip.compress(before + b"zq8-across-blocks."))
    secret_files.mask_recording(file, is_packed=True)
    assert gzip.decompress(file.read_bytes()) == before + b"*" * 17 + b"."
