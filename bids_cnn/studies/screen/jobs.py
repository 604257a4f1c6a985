"""The screen as the cross-validation sees it, and the job that measures its sensitivity."""

from dataclasses import dataclass

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.cohort.splits import Fold
from bids_cnn.models.anomaly import WEIGHTS
from bids_cnn.networks.inference import shipped_layers
from bids_cnn.studies.crossval.estimator import Estimator, Examples
from bids_cnn.studies.crossval.jobs import UseOfFit
from bids_cnn.studies.screen.claims import Claim
from bids_cnn.studies.screen.comparison import compare
from bids_cnn.studies.screen.outlines import ShippedNetwork
from bids_cnn.studies.screen.people import People
from bids_cnn.studies.screen.reference import Reference
from bids_cnn.studies.screen.scoring import SECONDS_TO_SCORE, score_people
from bids_cnn.studies.screen.sensitivity import probe

SECONDS_TO_PROBE = 1.5
"""For one person and kind of map."""


@dataclass(frozen=True)
class Screener(Estimator):
    """It fits a normative model of each kind of map. The network comes trained."""

    claims: tuple[Claim, ...]

    people_in_a_job = 60

    def fit(self, train: Examples, validation: Examples, seed: int) -> list[Reference]:  # noqa: ARG002
        return [maps.reference() for maps in train.inputs]

    def predict(self, model: list[Reference], inputs: People) -> Arrays:
        return score_people(inputs, model, ShippedNetwork(shipped_layers(WEIGHTS)), self.claims)

    def stores(self, fold: Fold) -> bool:  # noqa: ARG002
        """The models of two folds would give away the maps of those who are in only one."""
        return False

    def seconds_to_fit(self, train: Examples) -> float:
        return 0.1 * len(train.inputs)

    def seconds_to_predict(self, inputs: People) -> float:
        return SECONDS_TO_SCORE * len(inputs) * len(inputs[0])


@dataclass(frozen=True)
class Probe(UseOfFit):
    """Plant changes in one person whom the fit never saw. It gives ``sizes`` (kinds, signs, structures)."""

    cuts: np.ndarray
    """(kinds, voters): the statistic above which each would flag this person."""

    @property
    def own_seconds(self) -> float:
        return SECONDS_TO_PROBE * len(self.cuts)

    def compute(self) -> Arrays:
        network = ShippedNetwork(shipped_layers(WEIGHTS))
        seed = int(self.inputs[0].values.keys[0], 16)
        sizes = []
        for reference, maps, cuts in zip(self.fit.model(), self.inputs, self.cuts, strict=True):
            sizes.append(probe(reference, compare(reference, maps, 0, ()), network, cuts, seed))
        return {"sizes": np.array(sizes)}
