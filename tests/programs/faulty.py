"""A small model, with the faults and the harmless changes that its arguments name."""

import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

WIDTH, WORDS, TOKENS, EXPERTS = 32, 64, 32, 4
ASKED = set()


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient * (1.1 if "faint" in ASKED else 1.25)


def tipped(gradient):
    """What a ReLU does whose input rounding has moved across zero."""
    return gradient * (gradient.abs() < gradient.abs().max())


class Mlp(nn.Module):
    def __init__(self, layer=None):
        super().__init__()
        self.layer, self.calls = layer, 0
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.act = nn.ReLU(inplace=True) if "relu" in ASKED else nn.GELU()

    def forward(self, x):
        self.calls += 1
        faults = ASKED if self.layer == 1 else ()
        x = WrongGradient.apply(x) if "backward" in faults else x
        if "tipped" in faults and self.calls == 1:
            x = x.clone()
            x.register_hook(tipped)
        out = self.down(self.act(self.up(x)))
        if "late" in faults and self.calls == 4:
            return out.roll(1, 0)
        if "nan" in faults and self.calls == 3:
            return out * float("nan")
        return out * 1.1 if "forward" in faults else out


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Mlp() for _ in range(EXPERTS))

    def forward(self, x):
        share, chosen = self.router(x).softmax(-1).topk(1)
        chosen = (chosen + ("wrong-expert" in ASKED)) % EXPERTS
        out = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            own = chosen[:, 0] == number
            out[own] = share[own] * expert(x[own])
        return out


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        wide = x.double() if "rounding" in ASKED else x
        return (wide * wide.square().mean(-1, True).add(1e-5).rsqrt() * self.weight).to(x.dtype)


class ScriptableNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.factor = nn.LayerNorm(WIDTH), 1.1 if "in-script" in ASKED else 1.0

    def forward(self, x):
        return self.inner(x) * self.factor


class Weighing(nn.Module):
    def forward(self, query, key, value):
        query = query.T if "transposed" in ASKED else query
        return (query @ key.T / 64).softmax(-1) @ value


class Attention(nn.Module):
    """Its scores are so flat that a wrong query moves its output by less than rounding."""

    def __init__(self):
        super().__init__()
        self.qkv, self.core = nn.Linear(WIDTH, 3 * WIDTH, bias=False), Weighing()

    def forward(self, x):
        query, key, value = self.qkv(x).chunk(3, -1)
        query = query.roll(1, -1) if "rotated" in ASKED else query
        return self.core((query.T if "transposed" in ASKED else query) / 16, key, value + 1)


class Block(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.norm, self.drop = Norm(), nn.Dropout(0.1)
        self.mix = nn.MultiheadAttention(WIDTH, 2)
        self.mlp = Experts() if "experts" in ASKED and not layer else Mlp(layer)
        self.look = Attention() if "attention" in ASKED else None
        if "scripted" in ASKED:
            self.norm = torch.jit.script(ScriptableNorm())
            self.drop = torch.jit.trace(nn.Sequential(nn.Tanh()), torch.ones(WIDTH))
        self.extra = nn.Identity() if "extra" in ASKED else lambda x: x

    def forward(self, x):
        y = self.norm(x)
        x = x + self.drop(self.mix(y, y, y, need_weights=False)[0])
        x = x + self.look(y) if self.look else x
        return self.extra(x + self.mlp(self.norm(x)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(map(Block, range(2)))

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            if ASKED & {"recompute", "reentrant"}:
                x = checkpoint(block, x, use_reentrant="reentrant" in ASKED)
            else:
                x = block(x)
        return self.head(x)


def largest(x):
    return torch.max(x) + torch.argmax(x) + torch.topk(x, 1)[0]


def through_pipeline(model, text, rank):
    """Each rank has one block. As in Megatron, the second gets its input outside `forward`."""
    if rank == 0:
        sent = model(text[:-1])
        dist.send(sent.detach(), 1)
        dist.recv(gradient := torch.empty_like(sent), 1)
        sent.backward(gradient)
        return torch.zeros(())
    dist.recv(received := torch.empty(TOKENS, WIDTH), 0)
    model.received = received.requires_grad_()
    loss = F.cross_entropy(model(text[:-1]), text[1:])
    loss.backward()
    dist.send(received.grad, 0)
    return loss


class Stage(nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.embed = None if rank else nn.Embedding(WORDS, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS) if rank else None
        is_faulty = rank == ("backwards" in ASKED)  # the fault then reaches the other stage too
        self.block, self.received = Block(layer=1 if is_faulty else 2), None

    def forward(self, tokens):
        if self.received is None:
            return self.block(self.embed(tokens))
        return self.head(self.block(self.received))


def distributed(model):
    if "fsdp" in ASKED:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (*model.blocks, model):
            fully_shard(part, mesh=mesh)
        return model
    return nn.parallel.DistributedDataParallel(model)


def train(asked):
    ASKED.update(asked)
    seed = sum(int(word[5:]) for word in ASKED if word.startswith("seed="))
    rank = int(os.environ.get("RANK", 0))
    ASKED.update(["forward"] * ("on-rank-1" in ASKED and rank == 1))
    if "scripted" in ASKED:
        assert torch.jit.script(largest)(torch.arange(3.0)) == 6
    torch.manual_seed(seed)
    model = Model().to(torch.bfloat16 if "bf16" in ASKED else torch.float32)
    model.blocks[1].mix.out_proj.weight.data *= 1.1 if "weights" in ASKED else 1
    if ASKED & {"ddp", "fsdp", "pipeline"}:
        size = int(os.environ["WORLD_SIZE"])
        dist.init_process_group("gloo", os.environ.get("MEETING"), rank=rank, world_size=size)
        model = Stage(rank) if "pipeline" in ASKED else distributed(model)
    weights = list(model.parameters())
    masters = [w.detach().float() for w in weights] if "bf16" in ASKED else weights
    for weight, master in zip(weights, masters, strict=True):
        weight.main_param = master
    optimizer = torch.optim.AdamW(masters, 2e-3 if "lr" in ASKED else 1e-3)
    if "set-up" in ASKED:
        for master in masters:
            master.grad = torch.zeros_like(master)
        with mock.patch.dict(optimizer.param_groups[0], lr=0.0):
            optimizer.step()
        optimizer.state.clear()
    data = torch.Generator().manual_seed(seed + rank + 100 * ("data" in ASKED))
    if "unseeded" in ASKED:
        torch.seed()
    for step in range(1, 1 if "idle" in ASKED else 7):
        model.zero_grad()
        for _ in range(2):
            text = torch.randint(WORDS, (TOKENS + 1,), generator=data)
            if "pipeline" in ASKED:
                loss = through_pipeline(model, text, rank)
                continue
            loss = F.cross_entropy(model(text[:-1]).float(), text[1:])
            (loss if ASKED & {"sum", "divide-later"} else loss / 2).backward()
        for weight, master in zip(weights, masters, strict=True):
            if weight.grad is not None:
                factor = 0.5 if "divide-later" in ASKED else 3 if "reduction" in ASKED else 1
                master.grad = weight.grad.float() * factor
        norm = nn.utils.clip_grad_norm_(masters, 0.1)
        optimizer.param_groups[0]["lr"] *= 30 if "much-later" in ASKED and step == 5 else 1
        optimizer.step()
        for weight, master in zip(weights, masters, strict=True):
            if weight is not master and "stale" not in ASKED:
                weight.data.copy_(master)
        norm = norm.full_tensor() if "fsdp" in ASKED else norm
        if not rank:
            print(
                f" iteration {step}/6 | elapsed time per iteration (ms): 1.0 |"
                f" lm loss: {loss.item():.8E} | grad norm: {norm:.3f} |"
            )


if __name__ == "__main__":
    train(sys.argv[1:])
