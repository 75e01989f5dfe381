"""What a log says besides its readings: arguments, versions, the machine, and how it ended."""

import re

OPENING_CHARS = 32 * 2**20  # set-up is printed first, so the rest is not searched for it
MAX_ARGUMENTS = 10_000

_ARGUMENT_RULE = re.compile(r"--- (end of )?arguments -{3,}(?=(.{0,200}))")
_ARGUMENT = re.compile(
    r"(?<![\w.-])(?:([A-Za-z_]\w{0,99}) \.+(?: |$)|([a-z]\w{47,99})  )(.*)", re.MULTILINE
)
_BRIDGE_SUMMARY = re.compile(
    r"Configuration Summary \(Non-Default[^\n]*\n[^\n]*\n((?:(?![^\n]*={70})[^\n\0]*\n){1,2000})"
)
_BRIDGE_ENTRY = re.compile(
    r"\[([a-z_]+)\](?: Non-default values|:$)|  ([a-z_]\w*): (.*?)(?:  \(Mcore default: .*)?$",
    re.MULTILINE,
)
_FACTS = {
    "world_size": re.compile(r"using world size: (\d+)"),
    "data_parallel_size": re.compile(r"data-parallel[ -]size: (\d+)"),
    "global_batch_size": re.compile(r"global[\s_]+batch[\s_]+size[:=]\s*(\d+)\s*\|"),
    "parameters": re.compile(r"number of parameters on [^\n:]{0,60}rank \(?[0, ]{1,12}\)?: (\d+)"),
    "gpu": re.compile(r"NVIDIA ((?:GeForce )?(?:RTX ?)?[A-Z]{0,2}\d{1,4}S?)\b"),
}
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
    """What a logger or a collector adds to the list's first line, it adds to the others too."""
    shape = r"\d{1,30}".join(map(re.escape, re.split(r"\d+", after_rule.strip())))
    return re.compile(rf'\\n".*|\[repeated \d+x across cluster\].*|{shape}$')


class Facts:
    """Fed a log's text piece by piece. After a restart the later arguments win."""

    def __init__(self) -> None:
        self.arguments: dict[str, str] = {}
        self.facts: dict[str, str] = {}
        self.versions: dict[str, str] = {}
        self.oom = False
        self.crashed = False
        self._in_arguments = False
        self._suffix = _suffix_like("")
        self._chars = 0

    def add(self, text: str, without_iterations: str) -> None:
        if self._chars < OPENING_CHARS:
            self._add_set_up(text, without_iterations)
        self._chars += len(text)
        self._add_arguments(without_iterations)
        self._add_failures(without_iterations)

    def _add_set_up(self, text: str, rest: str) -> None:
        for name, pattern in _FACTS.items():
            if name not in self.facts and (found := pattern.search(text)):
                self.facts[name] = found[1]
        if summary := _BRIDGE_SUMMARY.search(rest):
            section = ""
            for heading, name, value in _BRIDGE_ENTRY.findall(summary[1][:100_000]):
                section = heading or section
                if name:
                    self.arguments[f"{section}.{name}"] = value.strip("'")
        for found in _VERSION.finditer(rest):
            if package := _PACKAGE.search(rest, max(0, found.start() - 30), found.start()):
                name = re.sub(r"[-_ .]", "", package[1].lower())
                self.versions.setdefault(_PACKAGE_NAMES.get(name, name), found[1].rstrip("."))

    def _add_arguments(self, text: str) -> None:
        parts = _ARGUMENT_RULE.split(text) if "arguments ---" in text else [text]
        for index in range(0, len(parts), 3):
            if index:
                self._in_arguments = parts[index - 2] is None
                self._suffix = _suffix_like(parts[index - 1])
            if self._in_arguments:
                listing, training_began, _ = parts[index].partition("\0")
                for name, long_name, value in _ARGUMENT.findall(listing):
                    if len(self.arguments) < MAX_ARGUMENTS:
                        self.arguments[name or long_name] = self._suffix.sub(
                            "", value.strip()
                        ).strip()
                self._in_arguments = not training_began

    def _add_failures(self, text: str) -> None:
        self.crashed = self.crashed or "ChildFailedError" in text
        self.oom = self.oom or any(
            _DEVICE_BEFORE.search(text, max(0, found.start() - 40), found.start())
            for found in _OUT_OF_MEMORY.finditer(text)
        )
