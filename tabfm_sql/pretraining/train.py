"""Train one task of tabfm-mini. Running the same command again resumes it.

    python -m tabfm_sql.pretraining.train classification runs/mini

Each step's tables come from the seed and the step's number alone, so a run that was stopped and
resumed ends with the same weights as one that was not.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from tabfm_sql.models.tabfm.network import TabFM
from tabfm_sql.pretraining.functions import log_uniform
from tabfm_sql.pretraining.initial import initial_network
from tabfm_sql.pretraining.muon import Muon
from tabfm_sql.pretraining.prior import sample_table

LEARNING_RATE = 3e-3
SAVE_EVERY = 100
STEP_COST = 30_000  # in cells; a row's pass through the in-context stage costs about 12


@dataclasses.dataclass(frozen=True)
class Plan:
    """What decides the final weights. A run resumes only under the plan that it started with."""

    task: str
    steps: int
    seed: int

    def learning_rate(self, step: int) -> float:
        """Warm up for 30 steps, hold until 30% of the run, then fall to zero."""
        return LEARNING_RATE * min((step + 1) / 30, 1, (1 - step / self.steps) / 0.7)


def step_gradients(network: TabFM, plan: Plan, step: int) -> float:
    """Accumulate the gradient of two batches of different shapes, and return their mean loss."""
    rng = np.random.default_rng([plan.seed, step])
    grown = min(1.0, 1.4 * step / plan.steps)
    losses = []
    for _ in range(2):
        context = round(log_uniform(rng, 24 + 24 * grown, 160 * 10**grown))
        width = round(log_uniform(rng, 1.4 + 2 * grown, 12 * 6**grown))
        context = min(context, 40_000 // width)
        queries = min(48 + context // 5, 192)
        count = math.ceil(STEP_COST / 2 / ((context + queries) * (width + 12)))
        classify = network.config.is_classifier
        tables = [sample_table(rng, context, queries, width, classify) for _ in range(count)]
        x, labels, is_category = (
            torch.from_numpy(np.stack(part)).to(network.cls_tokens.device)
            for part in zip(*tables, strict=True)
        )
        shown = labels[:, :context, 0]
        outputs = network.score(x[:, context:], network.encode(x[:, :context], shown, is_category))
        loss = _loss(outputs, labels[:, context:], shown)
        # A batch of few long tables is a noisier estimate than one of many short ones.
        (loss * (count / 4) ** 0.5 / 2).backward()
        losses.append(loss.item())
    return float(np.mean(losses))


def _loss(outputs: Tensor, draws: Tensor, shown: Tensor) -> Tensor:
    if draws.is_floating_point():
        # The logarithm makes a 10% gain on an easy table count like one on a hard table.
        return 0.5 * torch.log((outputs - draws).square().mean((1, 2)) + 0.05).mean()
    absent = torch.arange(outputs.shape[2], device=shown.device) > shown.amax(1)[:, None, None]
    log_probs = outputs.masked_fill(absent, -1e4).log_softmax(2).gather(2, draws.clamp(min=0))
    return -(log_probs * (draws >= 0)).mean()


class Run:
    """A network and its optimisers, kept in ``folder``, which is also a checkpoint for SQL."""

    def __init__(self, plan: Plan, folder: Path, device: str) -> None:
        self.plan, self.folder, self.step = plan, folder / plan.task, 0
        torch.manual_seed(plan.seed)
        self.network = initial_network(plan.task == "classification").to(device)
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.network.named_parameters():
            in_block = ".blocks." in name and name.endswith(".weight") and parameter.ndim == 2
            (matrices if in_block else others).append(parameter)
        self.optimisers = [
            Muon(matrices, LEARNING_RATE, momentum=0.9, decay=0.05),
            torch.optim.Adam(others, LEARNING_RATE, betas=(0.9, 0.98), fused=True),
        ]
        self._state_file = self.folder / "training.safetensors"
        if self._state_file.exists():
            self._resume()

    def advance(self) -> float:
        self.network.zero_grad()
        loss = step_gradients(self.network, self.plan, self.step)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 2, error_if_nonfinite=True)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.plan.learning_rate(self.step)
            optimiser.step()
        self.step += 1
        return loss

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        config = json.dumps(dataclasses.asdict(self.network.config), indent=2)
        (self.folder / "config.json").write_text(config + "\n")
        weights = self.network.state_dict()
        moments = {
            f"optimiser/{which}/{index}/{name}": tensor
            for which, optimiser in enumerate(self.optimisers)
            for index, state in optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        progress = {"plan": repr(self.plan), "step": str(self.step)}
        files = {self.folder / "model.safetensors": weights, self._state_file: weights | moments}
        for path, tensors in files.items():
            save_file(tensors, path.with_suffix(".partial"), progress)
            path.with_suffix(".partial").replace(path)

    def _resume(self) -> None:
        with safe_open(self._state_file, "pt") as file:
            progress = file.metadata()
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if progress["plan"] != repr(self.plan):
            raise SystemExit(
                f"{self.folder} holds a run of {progress['plan']}. "
                "Pass the same options to resume it, or name another folder."
            )
        self.step = int(progress["step"])
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for key in [key for key in tensors if key.startswith("optimiser/")]:
            _, which, index, name = key.split("/")
            states[int(which)]["state"].setdefault(int(index), {})[name] = tensors.pop(key)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)
        self.network.load_state_dict(tensors)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train one task of tabfm-mini, or resume it.")
    parser.add_argument("task", choices=["classification", "regression"])
    parser.add_argument("folder", type=Path, help="where the checkpoint and its state are kept")
    parser.add_argument("--steps", type=int, default=8000, help="the length of the whole run")
    parser.add_argument("--pause-at", type=int, help="stop after this step, to resume later")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)

    run = Run(Plan(args.task, args.steps, args.seed), args.folder, args.device)
    stop = min(args.pause_at or args.steps, args.steps)
    started, losses = time.process_time(), []
    while run.step < stop:
        losses.append(run.advance())
        if run.step % SAVE_EVERY == 0 or run.step == stop:
            run.save()
            minutes = (time.process_time() - started) / 60
            print(f"step {run.step}  loss {np.mean(losses):.4f}  {minutes:.1f} CPU min", flush=True)
            losses.clear()


if __name__ == "__main__":
    main()
