"""Simulates a training on a host and a GPU, and writes the trace that torch would."""

import gzip
import json
from contextlib import contextmanager

MAIN, AUTOGRAD = 100, 101
LAYERS = 4


class Recording:
    """`cost_us` is what the profiler adds to each call; with 0 the steps are the true ones."""

    def __init__(self, cost_us=0.0, prefix="", shift=0, slowdown=1.0, rank=0):
        self.cost_us, self.prefix, self.shift = cost_us, prefix, shift
        self.slowdown, self.rank = slowdown, rank
        self.events, self.step_us = [], []
        self.now = self.gpu_free = 7_000_000_000.0
        self.thread, self.correlation, self.sequence = MAIN, 0, 0

    def work(self, us):
        self.now += us * self.slowdown

    def add(self, category, name, start, duration, args=None, pid=MAIN, tid=None):
        place = {"pid": pid, "tid": tid or self.thread, "ts": round(start, 3)}
        event = {"ph": "X", "cat": category, "name": name, **place, "dur": round(duration, 3)}
        self.events.append(event | {"args": args or {}})

    @contextmanager
    def span(self, category, name, args=None):
        self.work(self.cost_us / 2)
        start = self.now
        self.work(0.1 + self.cost_us / 2)
        yield
        self.work(0.1)
        self.add(category, name, start, self.now - start, args)

    def call(self, site):
        path, function = site.rsplit(":", 1)
        name = f"{self.prefix}{path}({10 + self.shift}): {function}"
        return self.span("python_function", name)

    def builtin(self, name):
        address = hex(0x7F00000000 + self.shift)
        return self.span("python_function", f"<built-in method {name} object at {address}>")

    def launch(self, kernel, us, stream=7, category="kernel"):
        self.correlation += 1
        link = {"correlation": self.correlation}
        with self.span("cuda_runtime", "cudaLaunchKernel", link):
            self.work(5)
        start = max(self.now, self.gpu_free)
        self.add(category, kernel, start, us, link, pid=0, tid=stream)
        if stream == 7:
            self.gpu_free = start + us

    def operator(self, name, kernel, kernel_us):
        self.sequence += 1
        with self.span("cpu_op", name, {"Sequence number": self.sequence}):
            self.work(20)
            self.launch(kernel, kernel_us)
        return self.sequence

    def sync(self):
        with (
            self.builtin("item of Tensor"),
            self.span("cpu_op", "aten::item"),
            self.span("cuda_runtime", "cudaStreamSynchronize"),
        ):
            self.now = max(self.now, self.gpu_free)

    @contextmanager
    def backward(self):
        with (
            self.call("torch/autograd/__init__.py:backward"),
            self.builtin("run_backward of torch._C._EngineBase"),
        ):
            self.thread = AUTOGRAD
            yield
            self.thread = MAIN

    def backward_node(self, name, sequence):
        label = f"autograd::engine::evaluate_function: {name}"
        return self.span("cpu_op", label, {"Sequence number": sequence})

    @contextmanager
    def step(self):
        start, name = self.now, f"ProfilerStep#{len(self.step_us) + 2}"
        yield
        self.step_us.append(self.now - start)
        self.add("user_annotation", name, start, self.now - start)
        self.add("gpu_user_annotation", name, start + 9, self.now - start, pid=0, tid=7)

    @property
    def step_ms(self):
        return sum(self.step_us) / len(self.step_us) / 1000

    def document(self):
        return {
            "distributedInfo": {"rank": self.rank},
            "traceEvents": self.events,
            "host_name": "n7",
        }

    def write(self, path):
        text = json.dumps(self.document()).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
        return path


def training(kernel_us=100, mlp_kernel_us=None, in_layer=None, in_hook=None, steps=3, **options):
    """About 13 ms of host work and 24 kernels of `kernel_us` a step. `in_layer(recording)` runs
    after each layer's forward pass, and `in_hook(recording)` on the autograd thread."""
    run = Recording(**options)
    mlp_kernel_us = mlp_kernel_us or kernel_us / 2
    parts = (("attend", "flash", kernel_us * 1.5, 900), ("mlp", "gemm", mlp_kernel_us, 400))

    def forward():
        for _ in range(LAYERS):
            for function, kernel, us, host_us in parts:
                with run.call(f"mini/model.py:{function}"):
                    with run.call("torch/nn/functional.py:linear"):
                        sequence = run.operator(f"aten::{kernel}", kernel, us)
                    run.work(host_us)
                yield sequence, kernel, us
            run.work(300)
            if in_layer:
                in_layer(run)

    def train_step():
        with run.call("mini/data.py:next_batch"):
            run.work(500)
        with run.call("mini/model.py:forward"):
            graph = list(forward())
        with run.backward():
            for sequence, kernel, us in reversed(graph):
                with run.backward_node(f"{kernel}Backward0", sequence):
                    run.work(200)
                    run.launch(f"{kernel}_backward", 2 * us)
                    with run.call("mini/shard.py:reduce_hook"):
                        run.work(250)
                    if in_hook:
                        in_hook(run)
        with run.span("user_annotation", "Optimizer.step#Adam.step"):  # noqa: SIM117
            with run.call("torch/optim/adam.py:step"):
                run.operator("aten::_fused_adam_", "adam", kernel_us)
                run.work(1500)
        with run.call("mini/loop.py:log_loss"):
            run.sync()
            run.work(200)

    with run.call("mini/loop.py:main"):
        for _ in range(steps):
            with run.step(), run.call("mini/loop.py:train_step"):
                train_step()
    return run


def busy(site, us):
    """A plant for `training`: host work in a function of its own."""

    def plant(run):
        with run.call(site):
            run.work(us)

    return plant


def talking_rank(rank, collectives, host_us=10_000, kernel_us=500, carrier="nccl", **options):
    """Steps of host work and one kernel, then blocking collectives as (site, microseconds). Either
    figure may be a list with one entry a step."""
    run = Recording(rank=rank, **options)
    for step in range(3):
        with run.step(), run.call("mini/loop.py:train_step"):
            with run.call("mini/model.py:forward"):
                run.operator("aten::mm", "gemm", kernel_us)
                run.work(host_us[step] if isinstance(host_us, list) else host_us)
            for site, times in collectives:
                us = times[step] if isinstance(times, list) else times
                with run.call(site), run.call("torch/distributed/c10d_logger.py:wrapper"):
                    run.work(300)
                    if carrier == "nccl":
                        run.operator("c10d::allreduce_", "ncclDevKernel_AllReduce", us)
                        continue
                    run.add("user_annotation", "gloo:all_reduce", run.now, us, tid=201)
                    with run.builtin("wait of PyCapsule"):
                        run.now += us
            with run.call("mini/loop.py:log_loss"):
                run.sync()
    return run
