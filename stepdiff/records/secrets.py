"""Keeps tokens and keys out of everything that is stored or shown."""

import re
from collections.abc import Iterable, Iterator, Mapping

REDACTED = "(redacted)"
_SHORTEST_SECRET = 6  # replacing a shorter value everywhere would mangle ordinary text

# Megatron has many harmless names such as moe_token_dispatcher_type, eod_token and data_key.
_SECRET_NAME = re.compile(
    r"(secret|passw(or)?d|passphrase|credentials?|authorization)(_|$)|apikey$"
    r"|(api|access|private|secret|auth|license|account|wandb|ssh)_key(_id)?$"
    r"|(^|_)(pat|auth)$"
    r"|(^|(?<!eod)(?<!eos)(?<!bos)(?<!pad)(?<!unk)(?<!sep)(?<!cls)(?<!mask)(?<!per)_)token$"
)
_SECRET_TEXT = re.compile(
    r"\b(hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|sk-[\w-]{20,}|nvapi-[\w-]{20,}|AKIA[A-Z0-9]{16}|xox[abprs]-[\w-]{10,})"
    r"|(?<=://)[^/\s@]{1,200}(?=@)"
)
_NESTED_SECRET = re.compile(
    r"""(?<![\w.-])([\w.-]{1,100})(["']?\s{0,3}[:=]\s{0,3}["']?(?:Bearer |Basic )?)"""
    r"""([^\s"',;&)}]+)"""
)
_NESTED_FLAG = re.compile(r"""(?<![\w-])(--[\w.-]{1,100})(["']?,?\s{1,3}["']?)(?!--)([^\s"',]+)""")


def is_secret_name(name: str) -> bool:
    """For a flag, a variable or a dotted configuration key."""
    if name.isupper() and name.endswith("_KEY"):
        return True
    return bool(_SECRET_NAME.search(re.sub(r"[-.]", "_", name.lower()).strip("_")))


def redact_text(text: str, known_secrets: Iterable[str] = ()) -> str:
    """Hide the given values, well-known token formats and the credentials in URLs."""
    for secret in known_secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, REDACTED)
    return _SECRET_TEXT.sub(REDACTED, text)


def redact_value(text: str) -> str:
    """A value can hold settings of its own: JSON, a Namespace, a URL's query, more flags."""

    def scrubbed(pair: re.Match[str]) -> str:
        value = REDACTED if is_secret_name(pair[1]) else _scrubbed_query(pair[3])
        return pair[1] + pair[2] + value

    return _NESTED_SECRET.sub(scrubbed, _NESTED_FLAG.sub(scrubbed, redact_text(text)))


def _scrubbed_query(text: str) -> str:
    return text.partition("?")[0] + f"?{REDACTED}" if "?" in text and "=" in text else text


def redact_mapping(values: Mapping[str, str]) -> dict[str, str]:
    return {
        name: REDACTED if is_secret_name(name) else redact_text(value)
        for name, value in values.items()
    }


def _with_secret_values(args: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each word, and the end of it that is a secret flag's value, or ""."""
    previous = ""
    for word in args:
        name, equals, value = word.partition("=")
        if previous.startswith("-") and is_secret_name(previous) and not word.startswith("--"):
            yield word, word
        else:
            yield word, value if is_secret_name(name) else ""
        previous = "" if equals else word


def secrets_in_args(args: Iterable[str]) -> list[str]:
    return [secret for _, secret in _with_secret_values(args) if secret]


def redact_args(args: Iterable[str]) -> list[str]:
    return [
        word.removesuffix(secret) + REDACTED if secret else redact_text(word)
        for word, secret in _with_secret_values(args)
    ]
