"""The split of the IXI participants into training and held-out sets."""

from pathlib import Path

HELD_OUT = tuple(Path(__file__).with_name("held_out.txt").read_text().split())
"""Every fifth participant. The benchmarks measure on these, so no shipped network or reference is fitted to them."""
MISLABELLED = ("sub-IXI175", "sub-IXI256", "sub-IXI438", "sub-IXI638")


def list_training_participants(directory: Path) -> list[str]:
    """List the training participants that have a ``sub-X`` directory or ``sub-X_*`` files in ``directory``."""
    participants = {path.name.split("_")[0].split(".")[0] for path in directory.glob("sub-*")}
    return sorted(participants - {*HELD_OUT, *MISLABELLED})
