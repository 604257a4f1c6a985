"""What a saved screen holds besides its networks."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.formats.models import StoredPopulation, StoredScreenDetails
from bids_cnn.formats.parameters import StoredCalibration, StoredNormative
from bids_cnn.models.interface import nested, part
from bids_cnn.models.saved import SavedModel
from bids_cnn.stats.coding import Coding
from bids_cnn.stats.conformal import Calibration
from bids_cnn.stats.normative import Normative
from bids_cnn.studies.screen.claims import Claim
from bids_cnn.studies.screen.inputs import (
    measure_names,
    paired_structures,
)
from bids_cnn.studies.screen.reference import Reference


@dataclass(frozen=True)
class ScreenModel:
    codings: dict[str, Coding]
    """For each kind of map."""
    references: list[Reference]
    """For each kind of map. Their measures are in the order in which the screen's reader gives them."""
    claims: list[Claim]
    calibration: Calibration
    control_scores: np.ndarray
    """(controls,), in rising order, so that none is tied to a person."""
    population: StoredPopulation
    """The controls' scanners, protocols and range of ages, from ``describe_reference``."""
    sources: dict[str, str]
    """Where each covariate was read from."""

    @property
    def covariates(self) -> list[str]:
        """Those that it allows for."""
        return list(dict.fromkeys(name for coding in self.codings.values() for name in coding.covariates))

    @property
    def quantile(self) -> float:
        """With which ``screen_reader`` must read maps for it."""
        return self.references[0].quantile

    @property
    def details(self) -> StoredScreenDetails:
        """What goes into ``model.json``."""
        return {
            "codings": {kind: coding.to_stored() for kind, coding in self.codings.items()},
            "claims": [{"name": claim.name, "change": claim.change} for claim in self.claims],
            "measures": _present_names(self.claims),
            "quantile": self.quantile,
            "population": self.population,
            "sources": self.sources,
        }

    @property
    def arrays(self) -> Arrays:
        """What goes into ``shared.npz``."""
        arrays = nested("calibration", cast("Arrays", self.calibration.to_stored()))
        arrays["controls"] = self.control_scores
        for reference in self.references:
            for name, model in reference.models.items():
                arrays |= nested(f"{reference.kind}.{name}", cast("Arrays", model.to_stored()))
        for number, claim in enumerate(self.claims):
            arrays[f"claim.{number}"] = claim.mask
        return arrays


def open_screen(saved: SavedModel) -> ScreenModel:
    """Read a saved screen.

    Its measures are matched to today's atlas by name. A region that the model does not know is not judged.
    """
    arrays = saved.shared
    details = cast("StoredScreenDetails", saved.details)
    claims = []
    for number, claim in enumerate(details["claims"]):
        low, high = claim["change"]
        claims.append(Claim(claim["name"], arrays[f"claim.{number}"], (low, high)))
    codings = {kind: Coding.from_stored(details["codings"][kind]) for kind in saved.maps}

    indices = {name: index for index, name in enumerate(details["measures"])}
    order = np.array([indices.get(name, -1) for name in _present_names(claims)])
    references = []
    for kind in codings:
        voxels, measures, level = (
            Normative.from_stored(cast("StoredNormative", part(f"{kind}.{name}", arrays)))
            for name in ("voxels", "measures", "level")
        )
        references.append(Reference(kind, voxels, measures.select(order), level, details["quantile"]))
    calibration = Calibration.from_stored(cast("StoredCalibration", part("calibration", arrays)))
    return ScreenModel(
        codings, references, claims, calibration, arrays["controls"], details["population"], details["sources"]
    )


def _present_names(claims: list[Claim]) -> list[str]:
    """Of ``Reference.measures``, as this version reads them."""
    return measure_names(paired_structures(), [claim.name for claim in claims])[:-1]
