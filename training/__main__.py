"""Train a shipped network: python -m training CONFIG SOURCES OUTPUT_DIRECTORY"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch

from training.config import read_config
from training.loop import train_network
from training.tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description="Train a shipped network.")
    parser.add_argument("config", type=Path, help="a file of training/configs")
    parser.add_argument("sources", type=Path, help="the file that training.prepare writes")
    parser.add_argument("output_directory", type=Path, help="receives NETWORK.npz, and the checkpoint NETWORK.pt")
    parser.add_argument("--checkpoint-interval", type=int, default=100, help="in steps (default: %(default)s)")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)

    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    config = read_config(arguments.config)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    output_file = arguments.output_directory / f"{config.network}.npz"
    sources = dict(np.load(arguments.sources))
    task = TASKS[config.network]()
    weights = train_network(task, sources, config, output_file.with_suffix(".pt"), arguments.checkpoint_interval)
    np.savez_compressed(output_file, allow_pickle=False, **weights)


if __name__ == "__main__":
    main()
