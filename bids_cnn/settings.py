"""Everything that a run can be told, as one frozen value."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

PRESETS = ("quick", "standard", "paper")
LEARNERS = ("compact", "linear", "paper", "region-median")
EXPERIMENTS = ("curves", "pairs", "transfer", "saliency", "patients", "sample-size")
TENSOR_MAPS = ("md", "fa", "ad", "rd")
SCAN_TYPES = ("T1w", "dwi", "ADC")
PRECISIONS = ("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class Settings:
    """Each field is the command-line option of the same name. Empty or None leaves the choice to the preset."""

    bids_dir: Path
    output_dir: Path

    age: float | None = None
    """In years. This and the next two are for a single file, which no dataset describes."""
    sex: str | None = None
    scan_type: str | None = None

    study: tuple[str, ...] = ()
    preset: str = "standard"
    model: tuple[Any, ...] = ()
    """Names; from Python, functions too."""
    label: str | None = None
    apply: tuple[Path, ...] = ()
    diagnosis: str | None = None
    covariates: tuple[str, ...] = ()
    target: str | None = None

    regions: tuple[str, ...] = ()
    intensities: tuple[float, ...] = ()
    experiments: tuple[str, ...] = ()
    map: tuple[str, ...] = ()
    direction: str | None = None
    hypothesis: Path | None = None

    ratings: tuple[Path, ...] = ()
    scale: Path | None = None

    family: str | None = None
    folds: int | None = None
    first_folds: int | None = None
    epochs: int | None = None
    precision: str = "auto"
    random_seed: int = 0

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    bids_database_dir: Path | None = None
    skip_bids_validation: bool = False
    derivatives: tuple[Path, ...] = ()
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    b0_threshold: float = 100.0

    nprocs: int | None = None
    omp_nthreads: int = 1
    mem_mb: int | None = None
    work_dir: Path | None = None
    use_plugin: Path | None = None
    shard: tuple[int, int] | None = None
    dry_run: bool = False
    reports_only: bool = False
    stop_on_first_crash: bool = False
    verbose: int = 0

    def given(self, *names: str) -> list[str]:
        """Those of these options that are not at their defaults."""
        return [name for name in names if getattr(self, name) != getattr(Settings, name)]
