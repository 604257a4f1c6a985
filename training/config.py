"""The schema of the files in ``training/configs``."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

CONFIG_DIRECTORY = Path(__file__).with_name("configs")


@dataclass(frozen=True)
class Config:
    network: str
    """A key of ``training.tasks.TASKS``."""
    seed: int
    step_count: int
    batch_size: int
    learning_rate: float
    """Muon's peak rate, for the hidden kernels."""
    adam_learning_rate: float
    """Adam's peak rate, for the biases and the output layer."""
    weight_decay: float
    scans_per_step: int
    """How many new scans are simulated for each step. The batch is drawn from the latest ``scan_buffer_size``."""
    scan_buffer_size: int
    scans_per_head: int
    """How many scans are simulated for each new head. Each is of one of the latest ``head_buffer_size`` heads."""
    head_buffer_size: int
    label_map_probability: float
    """The probability that a head comes from a label map and not from a scan."""
    lesion_probabilities: dict[str, float]
    """As ``draw_head`` takes them."""
    contrast_probabilities: dict[str, float]
    """The probability of each input that the network accepts."""


def read_config(path: Path) -> Config:
    """Read a TOML file that has a value for each field of ``Config``."""
    return Config(**tomllib.loads(path.read_text()))
