"""The training loop and the command line of the networks that learn from the file of ``brain/prepare.py``."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from scripts.networks.torch_layers import DEVICE, learning_rate


def optimise(layers, next_losses, options):
    """Train for ``options.minutes``, with a checkpoint every minute.

    ``next_losses(progress)`` gives the loss and the Dice overlaps of a new batch, as the progress goes from 0 to 1.
    """
    if options.start:
        layers.load_state_dict(torch.load(options.start, map_location=DEVICE))
    optimiser = torch.optim.AdamW(layers.parameters(), betas=(0.9, 0.98), weight_decay=0.03, fused=True)

    began = reported = None
    overlaps = []
    progress = 0
    while progress < 1:
        loss, dice = next_losses(progress)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = learning_rate(progress, options.rate)
        optimiser.step()

        overlaps.append(dice)
        if began is None:  # The first step may compile the loss.
            began = reported = time.monotonic()
        progress = (time.monotonic() - began) / (60 * options.minutes)
        if time.monotonic() - reported > 60:
            mean = torch.stack(overlaps).mean(0).double().cpu().numpy()
            print(f"{progress:.0%}, {len(overlaps)} more steps, Dice", mean.round(2).tolist(), flush=True)
            torch.save(layers.state_dict(), options.folder / "checkpoint.pt")
            overlaps.clear()
            reported = time.monotonic()


def train_and_save(train, weights, description, rate):
    """Call ``train(people, options)``, and write the layers that it returns to the file named ``weights``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("people", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--start", type=Path, help="a checkpoint to go on from")
    parser.add_argument("--rate", type=float, default=rate)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True
    layers = train(np.load(options.people), options)
    torch.save(layers.state_dict(), options.folder / "checkpoint.pt")
    np.savez_compressed(options.folder / weights, **layers.weights())
