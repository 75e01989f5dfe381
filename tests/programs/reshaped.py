"""A tiny model that prints no log. Its arguments rebuild it, repack its output or hide a fault."""

from dataclasses import dataclass

import torch
from torch import nn

WIDTH = 16


@dataclass
class Output:
    logits: torch.Tensor


class Slotted:
    __slots__ = ("logits",)

    def __init__(self, logits):
        self.logits = logits


class Transposed(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.weight = nn.Parameter(linear.weight.detach().T.contiguous())

    def forward(self, x):
        return x @ self.weight


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Outer(nn.Module):
    def __init__(self, net, factor):
        super().__init__()
        self.net, self.factor = net, factor

    def forward(self, x):
        return self.net(x) * self.factor


class Model(nn.Module):
    def __init__(self, asked):
        super().__init__()
        self.asked, self.factor = asked, 1.5 if "scaled" in asked else 1
        first, second, third = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        if "swapped" in asked:
            second, third = third, second
        if "transposed" in asked:
            second = Transposed(second)
        layers = [first, nn.Sigmoid() if "sigmoid" in asked else nn.Tanh(), second, third]
        if "inserted" in asked:
            layers.insert(2, nn.Identity())
        self.body_name = "trunk" if "renamed" in asked else "body"
        self.add_module(self.body_name, nn.Sequential(*layers))
        self.norm = nn.BatchNorm1d(WIDTH, momentum=0.2 if "momentum" in asked else 0.1)
        self.scale = Scale(0.5 if "moved-half" in asked else 0.7 if "moved-factor" in asked else 1)
        head = nn.Linear(WIDTH, WIDTH, bias=False)
        self.head = head.weight if "unwrapped" in asked else head
        self.extra = nn.Parameter(torch.ones(4)) if "extra-weight" in asked else None
        self.register_buffer("calls", torch.zeros(()) if "extra-buffer" in asked else None)
        self.register_buffer("table", torch.ones(8 if "longer-table" in asked else 4))
        self.register_buffer("total", torch.zeros(()), persistent=False)

    def forward(self, x):
        if self.calls is not None:
            self.calls += 1
        self.total += 1 if "unsaved-buffer" in self.asked else 0
        x = getattr(self, self.body_name)(x)
        x = self.norm(x * 3 / 3 if "rounding" in self.asked else x)
        x = self.scale(x) / self.scale.factor
        x = nn.functional.linear(x, self.head) if "unwrapped" in self.asked else self.head(x)
        x = x * self.factor
        if "closure" in self.asked:
            return lambda: x
        if "slots" in self.asked:
            return Slotted(x)
        return Output(x) if "dataclass" in self.asked else x


def train(asked):
    if "warm-up" in asked:
        torch.manual_seed(0)
        Model(asked)(torch.randn(32, WIDTH)).sum().backward()
    torch.manual_seed(0)
    run = model = Model(asked)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if "compiled" in asked:
        run = torch.compile(model, backend="eager")
    if "outer" in asked:
        run = Outer(model, -1 if "negated" in asked else 1)
    if "no-statistics" in asked:
        model.norm.track_running_stats = False
    if "trial-call" in asked:
        run(torch.ones(32, WIDTH))
    last = 5 if "short" in asked else 6
    for step in range(1, last + 1):
        optimizer.zero_grad()
        if "late-output" in asked:
            model.factor = -1 if step == 5 else 1  # the loss and the weights do not show it
        if "late-buffer" in asked and step == 5:
            model.norm.momentum = 0.5
        if "last-update" in asked and step == last:
            optimizer.param_groups[0]["lr"] *= 1.5
        output = run(torch.randn(32, WIDTH))
        loss = (output() if callable(output) else getattr(output, "logits", output)).square().mean()
        if "late-nan" in asked and step == 5:
            loss = loss * torch.nan
        (loss if model.extra is None else loss + model.extra.sum()).backward()
        optimizer.step()
        if "clamped-at-last" in asked and step == last:
            model.head.weight.data.clamp_(-0.1, 0.1)
