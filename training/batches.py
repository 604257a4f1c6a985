"""An endless stream of simulated batches."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np
import torch
from torch import Tensor

from training.config import Config
from training.simulation.anatomy import draw_head
from training.simulation.fields import Fields
from training.simulation.head import Head
from training.simulation.sources import SourceSampler
from training.tasks import Task

type Example = tuple[Tensor, ...]
"""The inputs, the targets and the valid mask."""


def generate_examples(
    task: Task, sources: Mapping[str, np.ndarray], config: Config, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield new scans. A head costs more than a scan, so each head is scanned several times."""
    sampler = SourceSampler(sources, config.label_map_probability)
    coarse = Fields(task.fields.grid.halved())
    contrasts, probabilities = zip(*config.contrast_probabilities.items(), strict=True)
    heads: deque[tuple[Head, Tensor]] = deque(maxlen=config.head_buffer_size)
    for scan_index in count():
        if scan_index % config.scans_per_head == 0:
            head = draw_head(sampler.draw(rng), config.lesion_probabilities, task.fields, coarse, rng)
            heads.append((head, task.make_targets(head)))
        head, targets = heads[rng.integers(len(heads))]
        inputs, valid_mask = task.make_inputs(head, str(rng.choice(contrasts, p=probabilities)), rng)
        yield inputs, targets, valid_mask


def generate_batches(examples: Iterator[Example], config: Config, rng: np.random.Generator) -> Iterator[Example]:
    """Yield batches from a buffer of the latest ``examples``, so that each is used more than once."""
    buffer = deque((next(examples) for _ in range(config.batch_size)), maxlen=config.scan_buffer_size)
    while True:
        indices = rng.choice(len(buffer), config.batch_size, replace=False)
        yield tuple(torch.stack(parts) for parts in zip(*(buffer[index] for index in indices), strict=True))
        buffer.extend(next(examples) for _ in range(config.scans_per_step))
