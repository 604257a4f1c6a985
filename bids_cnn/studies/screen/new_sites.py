"""The jobs that apply a saved screen: one recentres it on a site, and others score that site's people."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bids_cnn.bids.files import Arrays
from bids_cnn.models.saved import SavedModel
from bids_cnn.studies.screen.comparison import Site
from bids_cnn.studies.screen.model import open_screen
from bids_cnn.studies.screen.outlines import open_outliner
from bids_cnn.studies.screen.people import Maps, People
from bids_cnn.studies.screen.scoring import SECONDS_TO_SCORE, score_people


@dataclass(frozen=True)
class Recentre:
    """Compare a site's own controls with those of a saved model."""

    saved: SavedModel
    controls: People
    families: np.ndarray
    """(controls,)."""
    only_if_shifted: bool
    """Whether to recentre only if the whole brain is evidently shifted."""
    seconds: float = 0.3
    memory_mb: float = 1200

    def run(self) -> list[Site]:
        """One for each kind of map; none if the site's people are not to be recentred."""
        if not self.families.size:
            return []
        references = open_screen(self.saved).references
        sites = []
        for reference, maps in zip(references, self.controls, strict=True):
            sites.append(Site.of(reference, maps, self.families))
        if self.only_if_shifted and not any(site.shifts["voxels"].is_evident for site in sites):
            return []
        return sites


@dataclass(frozen=True)
class Score:
    """Score some people of one site with a saved model."""

    saved: SavedModel
    people: People
    families: np.ndarray
    """(people,)."""
    sites: list[Site]
    """What ``Recentre`` gave."""
    memory_mb: float = 1200

    @property
    def seconds(self) -> float:
        return SECONDS_TO_SCORE * len(self.people) * len(self.families)

    def run(self) -> Arrays:
        """What ``score_person`` gives for each person."""
        model = open_screen(self.saved)
        people = self.people
        if self.sites:
            people = tuple(_at_the_average_site(maps) for maps in people)
        return score_people(
            people, model.references, open_outliner(self.saved), model.claims, self.sites, self.families.tolist()
        )


def _at_the_average_site(maps: Maps) -> Maps:
    """An unknown site need not be estimated from each person's map, if their own controls show it."""
    is_site = np.array(maps.coding.columns) == "site"
    return dataclasses.replace(maps, design=np.where(is_site, np.nan_to_num(maps.design), maps.design))
