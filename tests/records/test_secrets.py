import pytest

from stepdiff.records.secrets import is_secret_name, redact_args, redact_text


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
    assert redact_args(args) == hidden


def test_well_known_tokens_are_found_without_a_name():
    assert redact_text("using hf_" + "a" * 30) == "using (redacted)"
