"""Train the MD network with PyTorch, on maps simulated from the people in the file of ``brain/prepare.py``.

    python -m scripts.networks.diffusivity.train people.npz FOLDER --minutes 14

The shipped weights took 6 minutes on one core with bfloat16, and then 8 more from that checkpoint, with ``--start``,
``--seed 1`` and ``--rate 3e-3``; the first run simulated less motion. FOLDER gets ``checkpoint.pt`` every minute, and
at the end ``diffusivity.npz`` for ``bids_cnn/preprocessing/dwi/data``.
"""

from collections import deque
from itertools import count

import numpy as np
import torch

from bids_cnn.networks.diffusion import DIRECTIONS
from bids_cnn.networks.layers import fold
from bids_cnn.preprocessing.dwi.architecture import md_input, md_unet
from scripts.networks.command import optimise, train_and_save
from scripts.networks.diffusivity.heads import draw_head, unpack
from scripts.networks.diffusivity.scanner import scan
from scripts.networks.torch_layers import DEVICE, Layers

CROP = (24, 24, 24)
"""In blocks of 4 mm."""
BATCH = 4
SCANS_KEPT = 60
SCANS_OF_A_HEAD = 4
STEPS_FOR_A_SCAN = 2
WHOLE_FROM = 0.85
"""The last part of the training is on whole heads and with the batch norms fixed, as the network will be used."""


class Examples:
    """An endless supply of batches. Drawing a head and scanning it each cost about as much as a step."""

    def __init__(self, packed, rng):
        names = [name.removesuffix(".image") for name in packed if name.endswith(".image")]
        self.people = [unpack(packed, name) for name in names]
        self.rng = rng
        self.heads = deque(maxlen=12)
        self.scans = deque(maxlen=SCANS_KEPT)
        self.scans_made = 0
        for _ in range(SCANS_KEPT // 3):
            self.scan_one()

    def scan_one(self):
        if self.scans_made % SCANS_OF_A_HEAD == 0:
            self.heads.append(draw_head(self.people[self.rng.integers(len(self.people))], self.rng))
        md, measured, classes = scan(self.heads[self.rng.integers(len(self.heads))], self.rng)
        self.scans_made += 1
        for step in (1, -1):
            blocks = md_input(md[::step], measured[::step])
            self.scans.append((blocks, fold(classes[::step, :, :, None]), fold(measured[::step, :, :, None])))

    def _cropped(self, example):
        room = np.array(example[0].shape[:3]) - CROP
        starts = np.rint(room * self.rng.random(3)).astype(int)
        box = tuple(slice(start, start + size) for start, size in zip(starts, CROP, strict=True))
        return [part[box] for part in example]

    def batch(self, whole):
        """The network's input, and as blocks the classes and what is measured."""
        examples = [self.scans[number] for number in self.rng.choice(len(self.scans), BATCH, replace=False)]
        if whole:
            examples = examples[:1]
        else:
            examples = [self._cropped(example) for example in examples]
        return [torch.from_numpy(np.stack(parts)).to(DEVICE) for parts in zip(*examples, strict=True)]


def losses(logits, classes, measured):
    """The loss, and each direction's soft Dice overlap."""
    log_shares = logits.unflatten(-1, (1 + len(DIRECTIONS), 8)).float().log_softmax(-2)
    numbers = torch.arange(1 + len(DIRECTIONS), device=DEVICE)[:, None]
    truth = ((classes[..., None, :] == numbers) & measured[..., None, :]).flatten(0, 3).float()
    log_shares = log_shares.flatten(0, 3)
    entropy = -(log_shares * truth).sum() / (measured.sum() + 1)

    shares = log_shares.exp() * measured.flatten(0, 3)[:, None]
    dice = (2 * (shares * truth).sum(0).sum(1) + 200) / ((shares + truth).sum(0).sum(1) + 200)
    return 10 * entropy + (1 - dice[1:]).mean(), dice[1:].detach()


def train(packed, options):
    torch.manual_seed(options.seed)
    examples = Examples(packed, np.random.default_rng(options.seed))
    layers = Layers()
    with torch.no_grad():
        md_unet(examples.batch(whole=False)[0], layers)
        layers.linear["logits"].weight *= 0.1
        layers.linear["logits"].bias[:8] = 4  # Few voxels are unusual.
    steps = count()

    def next_losses(progress):
        if next(steps) % STEPS_FOR_A_SCAN == 0:
            examples.scan_one()
        whole = progress >= WHOLE_FROM
        blocks, *targets = examples.batch(whole)
        layers.train(not whole)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            logits = md_unet(blocks, layers)
        return losses(logits, *targets)

    optimise(layers, next_losses, options)
    return layers


if __name__ == "__main__":
    train_and_save(train, "diffusivity.npz", __doc__, rate=4e-3)
