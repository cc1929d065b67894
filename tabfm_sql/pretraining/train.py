"""Train tabfm-mini for both tasks. Running the same command again resumes it.

    python -m tabfm_sql.pretraining.train runs/mini

A run that was stopped and resumed sees the same tables, in the same order, as one that was not.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import time
from pathlib import Path
from typing import cast

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.utils.data import DataLoader

from tabfm_sql.data.target import TASKS
from tabfm_sql.models.tabfm.loading import choose_device
from tabfm_sql.models.tabfm.network import TabFM
from tabfm_sql.models.tabfm.sources import CONFIG, WEIGHTS
from tabfm_sql.pretraining.batches import LANES, Batch, Plan, Steps
from tabfm_sql.pretraining.learner import Learner
from tabfm_sql.runtime.files import atomic_write

SAVE_SECONDS = 20


class Run:
    """A run's state is kept in ``folder``, which is also a checkpoint for SQL."""

    def __init__(self, plan: Plan, folder: Path, device: str) -> None:
        self.plan, self.step, self._folder = plan, 0, folder
        self._latest, self._at_fork = folder / "state.safetensors", folder / "fork.safetensors"
        torch.manual_seed(plan.seed)
        self.learner = Learner(torch.device(device), plan.start)
        if self._latest.exists():
            with safe_open(self._latest, "pt") as file:
                progress = file.metadata()
            if progress["plan"] != repr(plan):
                raise SystemExit(
                    f"{folder} holds a run of {progress['plan']}. "
                    "Pass the same options to resume it, or name another folder."
                )
            self.step = int(progress["step"])
            self.learner.restore(load_file(self._latest))

    def advance(self, batches: list[Batch]) -> None:
        if self.step == self.plan.fork:
            self._write(self._at_fork, self.learner.state())
        if self.step == self.plan.switch:
            self.save()
            self.learner.restore(load_file(self._at_fork))
        tasks = [self.plan.task(self.step, lane) for lane in range(len(LANES))]
        self.learner.learn(batches, tasks, self.plan.learning_rate(self.step))
        self.step += 1

    def save(self) -> None:
        state = self.learner.state()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise SystemExit(f"The run diverged before step {self.step}. Its last save is kept.")
        for task in {self.plan.task(self.step - 1, lane) for lane in range(len(LANES))}:
            network = cast("TabFM", self.learner.networks[task])
            halved = {
                name: tensor.half() if ".blocks." in name and tensor.ndim == 2 else tensor
                for name, tensor in network.state_dict().items()
            }
            self._write(self._folder / task / WEIGHTS, halved)
            config = json.dumps(dataclasses.asdict(network.config), indent=2)
            (self._folder / task / CONFIG).write_text(config + "\n")
        self._write(self._latest, state)

    def _write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        progress = {"plan": repr(self.plan), "step": str(self.step)}
        with atomic_write(path) as partial:
            save_file(tensors, partial, progress)


def _one_thread(worker: int) -> None:
    threadpool_limits(1)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train tabfm-mini, or resume its training.")
    parser.add_argument("folder", type=Path, help="where the checkpoint and its state are kept")
    parser.add_argument("--steps", type=int, default=24_000, help="the length of the whole run")
    parser.add_argument("--cells", type=int, default=300_000, help="the size of one batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rate", type=float, default=2.5e-3, help="the highest learning rate")
    parser.add_argument(
        "--start", help="a checkpoint folder of tabfm-mini's shape to continue from"
    )
    parser.add_argument("--pause-at", type=int, help="stop after this step, to resume later")
    parser.add_argument("--minutes", type=float, default=math.inf, help="or stop after this long")
    parser.add_argument("--device", choices=["cpu", "cuda"], default=choose_device().type)
    parser.add_argument("--workers", type=int, help="processes that make tables")
    args = parser.parse_args(argv)
    if args.steps < 2 * len(TASKS) + 1:
        parser.error("--steps must be at least 5")
    on_gpu = args.device != "cpu"
    if on_gpu:
        torch.set_float32_matmul_precision("high")

    started = saved = time.monotonic()
    plan = Plan(args.steps, args.cells, args.seed, args.rate, args.start)
    run = Run(plan, args.folder, args.device)
    stop = min(args.pause_at or args.steps, args.steps)
    steps = DataLoader(
        Steps(run.plan),
        batch_size=None,
        sampler=range(run.step, stop),
        num_workers=((os.cpu_count() or 1) - 1) * on_gpu if args.workers is None else args.workers,
        collate_fn=list,
        worker_init_fn=_one_thread,
    )
    for batches in steps:
        run.advance(batches)
        now = time.monotonic()
        is_last = run.step == stop or now - started > 60 * args.minutes
        if is_last or now - saved > SAVE_SECONDS:
            losses = "  ".join(f"{k} {v:.4f}" for k, v in run.learner.mean_losses().items())
            run.save()
            saved = now
            print(f"step {run.step}  {losses}  {now - started:.0f} s", flush=True)
        if is_last:
            break


if __name__ == "__main__":
    main()
