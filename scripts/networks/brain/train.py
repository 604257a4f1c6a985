"""Train the whole-brain network with PyTorch, on heads that are simulated from the people in ``prepare.py``'s file.

    python -m scripts.networks.brain.train people.npz FIRST --minutes 7.8
    python -m scripts.networks.brain.train people.npz FOLDER --minutes 40 --start FIRST/checkpoint.pt --rate 5e-4

The shipped weights had 14,700 steps on an H100, and then 4,700 on one core with bfloat16. That makes 120 steps a
minute, each on two sevenths of a head. The first part saw fewer kinds of lesion, so a new run gives like weights and
not the same.

FOLDER gets ``checkpoint.pt`` every minute, and at the end ``brain.npz`` for ``bids_cnn/preprocessing/anat/data``.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from bids_cnn.networks.brain import BRAIN_GRID
from bids_cnn.networks.layers import fold
from bids_cnn.preprocessing.anat.architectures import brain_input, brain_logits, brain_unet, standardise_head
from bids_cnn.preprocessing.anat.structures import CLASSES, LESION
from scripts.networks.brain.anatomy import draw_head, unpack
from scripts.networks.brain.fields import tensor
from scripts.networks.brain.scanner import scan
from scripts.networks.command import optimise, train_and_save
from scripts.networks.torch_layers import DEVICE, Layers


class Plan(NamedTuple):
    batch: int
    crops: tuple[tuple[int, ...], ...]
    """The shapes, in blocks, of which each batch takes one."""
    uses: int
    """How many examples come from one scan."""
    scans_kept: int


WHOLE = (BRAIN_GRID.halved().shape,)
PARTS = ((32, 32, 32), (56, 24, 24), (24, 68, 20), (24, 24, 60))
PLANS = {
    "cuda": (Plan(3, WHOLE, uses=1, scans_kept=3), Plan(3, WHOLE, uses=1, scans_kept=3)),
    "cpu": (Plan(2, PARTS, uses=8, scans_kept=40), Plan(1, WHOLE, uses=2, scans_kept=40)),
}
"""For most of the training, and for its end. A CPU gets further on parts of heads."""
POOL = 48
"""Each scan is of one of the latest so many heads."""
SCANS_OF_A_HEAD = 3
CROPS_ON_LESION = 0.4
NORMS_FIXED_FROM = 0.85
"""For the last part of the training, the batch norms keep their statistics, as they will when the network is used."""


class Examples:
    """An endless supply of batches. Drawing a head costs more than scanning it, and both cost more than a crop."""

    def __init__(self, packed, layers, scans_kept, rng):
        self.people = [unpack(packed, name.removesuffix(".image")) for name in packed if name.endswith(".image")]
        self.masks = (tensor(packed["brain"]), tensor(packed["near"]))
        self.priors = tensor(packed["priors"])
        self.layers = layers
        self.rng = rng
        self.heads = deque(maxlen=POOL)
        self.scans = deque(maxlen=scans_kept)
        self.scans_made = 0
        self.scans_owed = scans_kept

    def _scan_one(self):
        """Add the network's input, and as blocks (x, y, z, 8) the classes, the sides and what is in view."""
        if self.scans_made % SCANS_OF_A_HEAD == 0 or self.scans_made < POOL // 3:
            self.heads.append(draw_head(self.people[self.rng.integers(len(self.people))], self.rng))
        head = self.heads[self.rng.integers(len(self.heads))]
        image, seen = scan(head, self.rng)
        parts = [standardise_head(image, *self.masks), head.classes.byte(), head.sides.byte(), seen]
        if self.rng.random() < 0.5:
            parts[2] = torch.where(parts[2] == 2, 2, 1 - parts[2])
            parts = [part.flip(0) for part in parts]
        blocks = brain_input(parts[0], self.priors, self.layers)
        self.scans.append([blocks, *(fold(part[..., None]) for part in parts[1:])])
        self.scans_made += 1

    def _cropped(self, example, shape):
        room = np.array(example[0].shape[:3]) - shape
        starts = np.rint(room * self.rng.beta(1.1, 1.1, 3)).astype(int)
        lesion = torch.nonzero(example[1][..., 0] == LESION)
        if len(lesion) and self.rng.random() < CROPS_ON_LESION:
            middle = lesion[self.rng.integers(len(lesion))].cpu().numpy()
            starts = np.clip(middle - np.array(shape) // 2, 0, room)
        box = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
        return [part[box] for part in example]

    def batch(self, plan):
        self.scans_owed += plan.batch / plan.uses
        while self.scans_made < self.scans_owed:
            self._scan_one()
        shape = plan.crops[self.rng.integers(len(plan.crops))]
        chosen = self.rng.choice(len(self.scans), plan.batch, replace=False)
        examples = [self._cropped(self.scans[number], shape) for number in chosen]
        return [torch.stack(parts) for parts in zip(*examples, strict=True)]


def losses(logits, classes, sides, seen):
    """The loss, and each class's soft Dice overlap."""
    logits = logits.float()
    log_shares = logits[..., :-1].log_softmax(-1)
    truth = (classes[..., None] == torch.arange(len(CLASSES), device=DEVICE)) & seen[..., None]
    entropy = -(log_shares * truth).sum() / (seen.sum() + 1)

    voxels = tuple(range(classes.ndim))
    shares = log_shares.exp() * seen[..., None]
    dice = (2 * (shares * truth).sum(voxels) + 20) / ((shares**2).sum(voxels) + truth.sum(voxels) + 20)

    sided = seen & (sides < 2)
    wrong_side = functional.binary_cross_entropy_with_logits(logits[..., -1], (sides == 0).float(), reduction="none")
    side_loss = (wrong_side * sided).sum() / (sided.sum() + 1)
    return 3 * entropy + 2 * (1 - dice).mean() + 0.3 * side_loss, dice.detach()


def train(packed, options):
    rng = np.random.default_rng(options.seed)
    torch.manual_seed(options.seed)
    layers = Layers()
    plan, last_plan = PLANS[DEVICE.type]
    examples = Examples(packed, layers, plan.scans_kept, rng)
    with torch.no_grad():
        brain_logits(brain_unet(examples.batch(plan)[0], layers), layers)
    loss_of = losses
    if DEVICE.type == "cuda":
        loss_of = torch.compile(losses)

    def next_losses(progress):
        is_late = progress >= NORMS_FIXED_FROM
        blocks, *targets = examples.batch(last_plan if is_late else plan)
        layers.train(not is_late and not options.start)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            logits = brain_logits(brain_unet(blocks, layers), layers)
        return loss_of(logits, *targets)

    optimise(layers, next_losses, options)
    return layers


if __name__ == "__main__":
    train_and_save(train, "brain.npz", __doc__, rate=3e-3)
