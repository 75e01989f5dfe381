"""Runs faulty.py or reshaped.py under the probe, forked from a process that has imported torch."""

import atexit
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path


class Runs:
    def __init__(self, folder):
        self.folder = folder
        self.server = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        )

    def close(self):
        self.server.communicate()

    def run(self, words, purpose, peers="real"):
        from stepdiff.records.run import Run, load_run, save_run

        folder = self.folder / "-".join([purpose, peers, *words.split()])
        ranks = 2 if {"ddp", "fsdp", "pipeline"} & {*words.split()} else 1
        if not folder.exists():
            folder.mkdir()
            job = [str(folder), words.split(), purpose, ranks, peers]
            print(json.dumps(job), file=self.server.stdin, flush=True)
            assert self.server.stdout.readline() == "0\n", (folder / "train.log").read_text()
            what = {"case": "toy", "arm": "arm", "role": "baseline", "purpose": purpose}
            where = {"world": "cpu", "peers": peers, "ranks": ranks}
            where |= {"devices": "none", "scale": "reduced"}
            save_run(Run(format=1, **what, **where, round=1, status="ok"), folder)
        return load_run(folder)

    def ask(self, both, b, a="", floor=("repeat", "perturbed"), peers="real"):
        from stepdiff.analyze.comparison import Comparison
        from stepdiff.analyze.sides.side import side_of_runs

        runs = [self.run(f"{both} {a}", purpose, peers) for purpose in ("fingerprints", *floor)]
        other = self.run(f"{both} {b}", "fingerprints", peers)
        return Comparison(side_of_runs("A", runs), side_of_runs("B", [other])).accuracy


def _train(folder, words, purpose, ranks, peers, rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), MEETING=f"file://{folder}/.meeting")
    sys.stdout = sys.stderr = Path(folder, "train.log").open("a", buffering=1)  # noqa: SIM115
    plan = Plan(folder, "none", peers, ranks, steps=6, purpose=purpose)
    try:
        if peers == "fake":
            torch.cuda.current_stream = no_gpu.Stream  # as in the cpu world
            fake_peers.install(plan)
        atexit._clear()
        if purpose != "timing":
            fingerprints.install(plan)
        if "pipeline" in words:  # the clock of the stage that the fault reaches second is early
            is_early, clock = rank != ("backwards" in words), time.time_ns
            time.time_ns = lambda: clock() - is_early * 60 * 10**9
        (reshaped if "small" in words else faulty).train(words)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    import faulty
    import reshaped
    import torch._dynamo  # an optimizer's first step would import it in every run

    from stepdiff.probe import fake_peers, fingerprints
    from stepdiff.probe.devices import no_gpu
    from stepdiff.probe.plan import Plan

    for line in sys.stdin:
        job = json.loads(line)
        processes = range(job[3] if job[4] == "real" else 1)
        children = [os.fork() or _train(*job, rank) for rank in processes]
        print(sum(os.waitpid(child, 0)[1] for child in children), flush=True)
