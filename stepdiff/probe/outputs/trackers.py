"""Keeps any script's experiment trackers and log files from the real ones."""

import os
from collections.abc import Callable
from typing import Any

from stepdiff.probe.hooks.imports import after_import
from stepdiff.probe.hooks.wrapping import changing, wrap
from stepdiff.probe.outputs.scratch import Scratch

# Set for the script's child processes too. An argument outranks these, so calls are changed below.
_VARIABLES = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
# These name things that only the real tracker has, or switch on Megatron's telemetry.
_UNSET = (
    *("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI"),
    *("MEGATRON_OTEL_ENABLED", "NEMO_LENS_ENABLED"),
)
_EVENT_WRITERS = {"torch.utils.tensorboard.writer": "log_dir", "tensorboardX.writer": "logdir"}


def install(scratch: Scratch) -> None:
    mlflow_store = (scratch.folder / "MLflow").as_uri()
    os.environ.update(
        _VARIABLES,
        MLFLOW_TRACKING_URI=mlflow_store,
        COMET_OFFLINE_DIRECTORY=str(scratch.folder / "Comet"),
        CLEARML_CACHE_DIR=str(scratch.folder / "ClearML"),
    )
    for name in _UNSET:
        os.environ.pop(name, None)

    def off(tracker: str, value: object) -> Callable[[Any], object]:
        def change(given: Any) -> object:
            scratch.note_switched_off(tracker)
            return value

        return change

    wrap("wandb", "init", changing(mode=off("W&B", "disabled"), dir=lambda _: str(scratch.folder)))
    wrap("swanlab", "init", changing(mode=off("SwanLab", "disabled")))
    wrap("neptune", "Run.__init__", changing(mode=off("Neptune", "debug")))
    wrap("comet_ml", "start", changing(online=off("Comet", False)))
    for name in ("Experiment.__init__", "ExistingExperiment.__init__"):
        wrap("comet_ml", name, changing(disabled=off("Comet", True)))

    def to_store(given: Any) -> str:
        scratch.note_redirected("MLflow")
        return mlflow_store

    wrap("mlflow", "set_tracking_uri", changing(uri=to_store))
    wrap("mlflow", "MlflowClient.__init__", changing(tracking_uri=to_store, registry_uri=to_store))
    after_import("clearml", lambda _: scratch.note_redirected("ClearML"))

    def to_scratch(output: str) -> Callable[[Any], Any]:
        def change(given: Any) -> Any:
            if given and (scratch.holds(given) or os.fspath(given).startswith("/dev/")):
                return given
            return scratch.place_for(output)

        return change

    for module, parameter in _EVENT_WRITERS.items():
        wrap(module, "SummaryWriter.__init__", changing(**{parameter: to_scratch("TensorBoard")}))
    wrap("logging", "FileHandler.__init__", changing(filename=to_scratch("logs")))
