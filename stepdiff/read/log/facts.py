"""Reads what a log says besides its readings: arguments, versions, the GPU, lack of memory."""

import re

from stepdiff.megatron_facts.logs import wording
from stepdiff.read.log.other_lists import add_other_lists
from stepdiff.records.recordings.log import Log

OPENING_CHARS = 32 * 2**20  # set-up is printed first, so the rest is not searched for it
OTHER_LISTS_CHARS = 4 * 2**20
MAX_ARGUMENTS = 10_000

_VERSION = re.compile(r"ersion[ .:=]{1,40}v?(\d{1,4}\.\d[\w.+]{0,60})")
_PACKAGE = re.compile(
    r"(?<![a-z])(megatron[-_ .]?core|mcore|megatron[-_ .]?bridge|transformer[-_ ]?engine|te"
    r"|pytorch|torch|nccl|cuda|deepspeed)[ _]v$",
    re.IGNORECASE,
)
_PACKAGE_NAMES = {
    "megatroncore": "megatron-core",
    "mcore": "megatron-core",
    "megatronbridge": "megatron-bridge",
    "transformerengine": "transformer-engine",
    "te": "transformer-engine",
    "pytorch": "torch",
}
_OUT_OF_MEMORY = re.compile(r"out\s+of\s+memory")
_DEVICE_BEFORE = re.compile(
    r"(?:CUDA|HIP|NPU|Cuda)(?:\]:)?\s+(?:(?:driver\s+)?[Ee]rror:?\s+|failure\s+(?:\d+\s+)?\\?')?$"
)


def _suffix_like(after_rule: str) -> re.Pattern[str]:
    """Return a pattern for the suffix that a logger adds to each line, from the list's first."""
    shape = r"\d{1,30}".join(map(re.escape, re.split(r"\d+", after_rule.strip())))
    return re.compile(rf'\\n".*|\[repeated \d+x across cluster\].*|{shape}$')


class FactFinder:
    """Fills `log` in from its text, piece by piece. After a restart the later arguments win."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._in_arguments = False
        self._suffix = _suffix_like("")
        self._chars = 0

    def add(self, text: str, without_iterations: str) -> None:
        if self._chars < OPENING_CHARS:
            self._add_set_up(text, without_iterations)
        self._add_arguments(without_iterations)
        if self._chars < OTHER_LISTS_CHARS:
            add_other_lists(self.log, without_iterations)
        self._chars += len(text)
        self._add_out_of_memory(without_iterations)

    def _add_set_up(self, text: str, rest: str) -> None:
        for name, pattern in wording.FACTS.items():
            if name not in self.log.facts and (found := pattern.search(text)):
                self.log.facts[name] = found[1]
        if summary := wording.BRIDGE_SUMMARY.search(rest):
            section = ""
            for heading, name, value in wording.BRIDGE_ENTRY.findall(summary[1][:100_000]):
                section = heading or section
                if name:
                    self.log.arguments[f"{section}.{name}"] = value.strip("'")
        for found in _VERSION.finditer(rest):
            if package := _PACKAGE.search(rest, max(0, found.start() - 30), found.start()):
                name = re.sub(r"[-_ .]", "", package[1].lower())
                name = _PACKAGE_NAMES.get(name, name)
                self.log.versions.setdefault(name, found[1].rstrip("."))

    def _add_arguments(self, text: str) -> None:
        parts = wording.ARGUMENT_RULE.split(text) if "arguments ---" in text else [text]
        for index in range(0, len(parts), 3):
            if index:
                self._in_arguments = parts[index - 2] is None
                self._suffix = _suffix_like(parts[index - 1])
            if self._in_arguments:
                listing, training_began, _ = parts[index].partition("\0")
                is_neox = wording.NEOX_LISTING.search(listing)
                for name, long_name, value in wording.ARGUMENT.findall(listing):
                    if len(self.log.arguments) < MAX_ARGUMENTS:
                        value = self._suffix.sub("", value.strip()).strip()
                        value = wording.NEOX_SUFFIX.sub("", value) if is_neox else value
                        self.log.arguments[name or long_name] = value
                self._in_arguments = not training_began

    def _add_out_of_memory(self, text: str) -> None:
        self.log.oom = self.log.oom or any(
            _DEVICE_BEFORE.search(text, max(0, found.start() - 40), found.start())
            for found in _OUT_OF_MEMORY.finditer(text)
        )
