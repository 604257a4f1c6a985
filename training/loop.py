"""The training loop of the shipped networks. It counts steps, and resumes from its checkpoint."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from training.batches import generate_batches, generate_examples
from training.config import Config
from training.layers import TorchLayers
from training.muon import Muon
from training.simulation.fields import DEVICE
from training.tasks import Task

_WARMUP_FRACTION = 0.02
_logger = logging.getLogger(__name__)


def compute_rate_factor(step: int, step_count: int) -> float:
    """Return the learning rate relative to its peak: a short linear rise, and then a linear fall to 0."""
    progress = (step + 0.5) / step_count
    return min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))


def make_optimizers(layers: TorchLayers, config: Config) -> list[torch.optim.Optimizer]:
    """Create Muon for the hidden kernels, and Adam for the other parameters."""
    others = [*layers.output_kernels.values(), *layers.biases.values()]
    return [
        Muon(layers.kernels.values(), config.learning_rate, config.weight_decay),
        torch.optim.Adam(others, config.adam_learning_rate, betas=(0.9, 0.98), fused=True),
    ]


def train_network(
    task: Task, sources: Mapping[str, np.ndarray], config: Config, checkpoint_file: Path, checkpoint_interval: int
) -> dict[str, np.ndarray]:
    """Train a network for ``config.step_count`` steps.

    Args:
        task: The task that ``config.network`` names.
        sources: The arrays that ``training.prepare`` writes.
        config: The hyperparameters.
        checkpoint_file: Written every ``checkpoint_interval`` steps. If it exists, training resumes from it.
        checkpoint_interval: In steps.

    Returns:
        The weights as ``TrainedLayers`` reads them, and under ``config`` the UTF-8 bytes of the config as JSON.
    """
    config_json = json.dumps(dataclasses.asdict(config))
    checkpoint: dict[str, Any] = {"step": 0, "config": config_json}
    if checkpoint_file.exists():
        checkpoint = torch.load(checkpoint_file, DEVICE)
    if checkpoint["config"] != config_json:
        raise ValueError(f"{checkpoint_file} was trained with another config; use another output directory")
    rng = np.random.default_rng([config.seed, checkpoint["step"]])
    torch.manual_seed(rng.integers(2**63))
    batches = generate_batches(generate_examples(task, sources, config, rng), config, rng)

    layers = TorchLayers()
    first_inputs = next(batches)[0][:1]
    with torch.no_grad():
        task.compute_logits(first_inputs, layers)
    optimizers = make_optimizers(layers, config)
    stateful: list[TorchLayers | torch.optim.Optimizer] = [layers, *optimizers]
    for part, state in zip(stateful, checkpoint.get("states", ()), strict=False):
        part.load_state_dict(state)

    is_gpu = DEVICE.type == "cuda"
    compute_loss = torch.compile(task.compute_loss, disable=not is_gpu)
    metrics = []
    for step in range(checkpoint["step"], config.step_count):
        inputs, targets, valid_mask = next(batches)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=is_gpu):
            logits = task.compute_logits(inputs, layers)
        loss, dice = compute_loss(logits, targets, valid_mask)
        layers.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 2.0)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * compute_rate_factor(step, config.step_count)
            optimizer.step()

        metrics.append(torch.cat([loss.detach()[None], dice]))
        if (step + 1) % checkpoint_interval == 0 or step + 1 == config.step_count:
            mean_loss, *mean_dice = torch.stack(metrics).mean(0).tolist()
            metrics.clear()
            _logger.info("step %d: loss %.3f, Dice %s", step + 1, mean_loss, " ".join(f"{x:.2f}" for x in mean_dice))
            if not np.isfinite(mean_loss):
                raise FloatingPointError(f"the loss is {mean_loss} at step {step + 1}; lower learning_rate")
            partial_file = checkpoint_file.with_suffix(".partial")
            states = [part.state_dict() for part in stateful]
            torch.save({"step": step + 1, "config": config_json, "states": states}, partial_file)
            partial_file.replace(checkpoint_file)

    with torch.no_grad():
        task.compute_logits(first_inputs, layers)
    return {**layers.export_weights(), "config": np.frombuffer(config_json.encode(), np.uint8)}
