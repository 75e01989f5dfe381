"""Points the outputs in Megatron's arguments and Bridge's configuration at the scratch folder.

It acts on what was parsed, so a value may come from a flag, an override, a YAML file or a default.
"""

import dataclasses
import importlib.util
import os
import re
from argparse import Namespace
from types import SimpleNamespace
from typing import Any, TypeGuard

from stepdiff.probe.hooks.wrapping import wrap
from stepdiff.probe.outputs.scratch import Scratch

# Each of these takes or returns the settings before anything is written. Versions differ in which
# of them they have, and a script may change the settings between two of them.
_HANDLE_SETTINGS = {
    "megatron.training.arguments": ("validate_args",),
    "megatron.training.yaml_arguments": ("load_yaml", "validate_yaml"),
    "megatron.training.global_vars": ("set_args", "set_run_config", "set_global_variables"),
    "megatron.bridge.training.config": (
        *("runtime_config_update", "megatron_mimo_runtime_config_update"),
        "ConfigContainer.validate",
    ),
    "megatron.bridge.training.state": ("GlobalState.cfg",),
}
# Paths that are written to, by their name in any section or by `section.name`.
_OUTPUTS = (
    *("save", "non_persistent_global_ckpt_dir", "non_persistent_local_ckpt_dir"),
    *("ckpt_convert_save", "dataloader_save", "result_rejected_tracker_filename"),
    *("tensorboard_dir", "save_config_filepath", "config_logger_dir", "moe_routing_trace_path"),
    *("dump_param_to_param_group_map", "flight_recorder_dump_path", "monitor_process_logdir"),
    *("logits_save_dir", "logits_save_directory", "teacher_save.directory"),
    *("rl_rollout_bank_dir", "rl_profile_dir", "tensor_inspect.log_dir"),
)
# Paths that are written to only while a switch is on.
_SWITCHED_OUTPUTS = {
    "memory_snapshot_path": "record_memory_history",
    "ckpt_pg_tensors_cache_path": "ckpt_pg_tensors_cache_create",
}
# Cleared and not redirected, so that the tracker's package need not be installed.
_TRACKERS = {"wandb_project": "W&B", "mlflow_": "MLflow", "comet_": "Comet"}
_SAVES, _LOADS = ("save", "dataloader_save"), ("load", "dataloader_load")
_NEED_A_CHECKPOINT = {"ckpt_step": None, "exit_on_missing_checkpoint": False}  # with what is "off"
_ITERATION_FOLDER = re.compile(r"/iter_\d+$")


def install(scratch: Scratch) -> None:
    redirector = _Redirector(scratch)
    for module, names in _HANDLE_SETTINGS.items():
        for name in names:
            wrap(module, name, redirector.before_and_after)
    wrap("argparse", "ArgumentParser.parse_known_args", redirector.after_parsing)


class _Redirector:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._replaced: dict[str, str] = {}  # from each real output to its place in the scratch

    def before_and_after(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        for settings in given:
            self._redirect(settings)
        result = original(*args, **kwargs)
        for settings in (*given, result):
            self._redirect(settings)
        return result

    def after_parsing(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Forks of Megatron have other module names, so they are known by their flags."""
        parsed, rest = original(*args, **kwargs)
        # With this flag, the model's shape is read from --load before the arguments are validated.
        reads_load_first = getattr(parsed, "use_checkpoint_args", False)
        if hasattr(parsed, "micro_batch_size") and not reads_load_first:
            self._redirect(parsed)
        return parsed, rest

    def _redirect(self, settings: object) -> None:
        """Change flat arguments, or a container of sections, in place."""
        for name, section in {"": settings, **_fields(settings)}.items():
            if _fields(section):
                self._redirect_outputs(name, section)
                self._start_afresh(section)
                _switch_trackers_off(section, self._scratch)

    def _redirect_outputs(self, section_name: str, section: Any) -> None:
        fields = _fields(section)
        switched_on = [name for name, switch in _SWITCHED_OUTPUTS.items() if fields.get(switch)]
        for output in (*_OUTPUTS, *switched_on):
            name = output.removeprefix(f"{section_name}.")
            if _is_path(real := fields.get(name)) and not self._scratch.holds(real):
                place = self._scratch.place_for(output)
                setattr(section, name, type(real)(place))
                if name in _SAVES:
                    self._replaced[os.path.realpath(real)] = place

    def _start_afresh(self, section: Any) -> None:
        """Load from the scratch folder what would be loaded from a folder that is saved to."""
        fields = _fields(section)
        if fields.get("finetune"):  # which loads only weights, as from any pretrained checkpoint
            return
        for name in _LOADS:
            if not _is_path(load := fields.get(name)):
                continue
            if place := self._replaced.get(_ITERATION_FOLDER.sub("", os.path.realpath(load))):
                self._scratch.note_switched_off("resuming from the folder that is saved to")
                setattr(section, name, type(load)(place))
                for other in _NEED_A_CHECKPOINT.keys() & fields.keys():
                    setattr(section, other, _NEED_A_CHECKPOINT[other])


def _fields(section: object) -> dict[str, Any]:
    is_flat = isinstance(section, Namespace | SimpleNamespace)
    is_settings = is_flat or dataclasses.is_dataclass(type(section))
    return dict(getattr(section, "__dict__", {})) if is_settings else {}


def _is_path(value: object) -> TypeGuard[Any]:
    return isinstance(value, str | os.PathLike) and bool(value)


def _switch_trackers_off(section: Any, scratch: Scratch) -> None:
    fields = _fields(section)
    for prefix, tracker in _TRACKERS.items():
        for name, value in fields.items():
            if name.startswith(prefix) and value and isinstance(value, str | list | dict):
                setattr(section, name, None)
                scratch.note_switched_off(tracker)
    if fields.get("otel_enabled"):
        section.otel_enabled = False
        scratch.note_switched_off("OpenTelemetry")
    # It is on by default, and does nothing without its package.
    if fields.get("enable_one_logger") and importlib.util.find_spec("one_logger"):
        section.enable_one_logger = False
        scratch.note_switched_off("OneLogger")
