"""Diffusivities in mm²/s, whatever unit another tool wrote them in."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bids_cnn.errors import DataError

PLAUSIBLE_DIFFUSIVITY = (0.2e-3, 2.5e-3)
"""Bounds on the median MD, AD or RD of a brain, in mm²/s; wide, since a wrong unit is a factor of 1,000."""

_WHITE_MATTER_ADC = (0.45e-3, 1.2e-3)
"""In mm²/s: from an adult's at b = 3000 to an infant's."""
_ADULT_WHITE_MATTER_ADC = (0.65e-3, 1.0e-3)
"""In mm²/s, at b = 700 to 1500. A map whose scaling is not known must lie within it."""
_SAME_SCALE_RATIO = 1.05
_UNITS = {"mm2/s": 1.0, "um2/ms": 1e-3, "10-3mm2/s": 1e-3, "um2/s": 1e-6, "10-6mm2/s": 1e-6, "m2/s": 1e6}
_PRODUCERS_UNITS = {"DSIStudio": 1e-3, "AutoTrack": 1e-3, "TORTOISE": 1e-6}
"""Of QSIRecon's back ends. Those named AutoTrack run DSI Studio."""
_RANGES_BESIDE_MD = {"fa": (0.01, 0.9), "ad": (0.999, 3.0), "rd": (0.3, 1.001)}
"""Bounds on the median of FA, and of AD and RD over MD."""


def _spelt_plainly(unit: str) -> str:
    """A unit as the keys of ``_UNITS`` spell it."""
    plain = unicodedata.normalize("NFKC", unit).lower()
    plain = plain.replace("\N{MINUS SIGN}", "-").replace("1e-", "10-")
    plain = re.sub("\N{GREEK SMALL LETTER MU}m|microns?", "um", plain)
    return re.sub(r"[\s^*x×·(){}]|(?<=s)ec", "", plain)


def unit_factor(values: np.ndarray, stated: object, producer: str, path: Path) -> float:
    """Find what turns a map into mm²/s, going by its sidecar or by its producer, and never by a guess.

    Args:
        values: A map of MD, AD or RD, of any shape.
        stated: The ``Units`` of its sidecar, or None.
        producer: The tool that made it.
        path: Its file, for the messages.

    Returns:
        The factor to multiply by.

    Raises:
        DataError: If the unit is unknown, or the values are no brain's in it.
    """
    if stated is None:
        factors = [1.0] + [factor for name, factor in _PRODUCERS_UNITS.items() if name in producer]
    elif _spelt_plainly(str(stated)) in _UNITS:
        factors = [_UNITS[_spelt_plainly(str(stated))]]
    else:
        raise DataError(
            f"{path} has the unknown unit '{stated}'; set Units in its sidecar to mm^2/s, um^2/ms or um^2/s"
        )
    positive = values[values > 0]
    if not positive.size:
        raise DataError(f"{path} is blank; compute it again")
    middle = positive.size // 2
    median = float(np.partition(positive, middle)[middle])  # Five times as fast as np.median.
    for factor in factors:
        if PLAUSIBLE_DIFFUSIVITY[0] < median * factor < PLAUSIBLE_DIFFUSIVITY[1]:
            return factor
    raise DataError(
        f"{path} has a median of {median:.3g}, which is no diffusivity in {stated or 'mm^2/s'}; state its unit "
        'in its JSON sidecar, such as "Units": "um^2/ms"'
    )


def adc_factor(white_matter: float) -> float | None:
    """Find what turns a scanner's ADC map into mm²/s. Its sidecar is no guide, since converters drop the scaling.

    Args:
        white_matter: The map's value in white matter.

    Returns:
        The power of ten that gives white matter its known diffusivity, or None if there is none.

    >>> adc_factor(760), adc_factor(7.1e-10), adc_factor(200)
    (1e-06, 1000000.0, None)
    """
    factor = 10.0 ** math.floor(math.log10(_WHITE_MATTER_ADC[1] / white_matter))
    if white_matter * factor < _WHITE_MATTER_ADC[0]:
        return None
    return factor


def find_adc_unit(white_matter: float, candidate_factors: Sequence[float] = ()) -> float:
    """Find the factor that converts a scanner's ADC map to mm²/s.

    Args:
        white_matter: The map's value in white matter.
        candidate_factors: Empty if the unit is known to be a power of ten. Otherwise the factors of which one may
            make it so. Only one of them may give white matter an adult's ADC.

    Raises:
        DataError: If no unit is plausible, or several are.

    >>> find_adc_unit(760), round(find_adc_unit(0.4, (1, 2)), 6)
    (1e-06, 0.002)
    """
    if not candidate_factors:
        factor = adc_factor(white_matter)
        if factor is None:
            raise DataError(
                f"its white matter is at {white_matter:.3g}, which is an ADC in no usual unit; convert it again with "
                "dcm2niix, and keep its JSON sidecar, which has the scaling of a Philips scanner"
            )
        return factor
    lowest, highest = _ADULT_WHITE_MATTER_ADC
    factors = [candidate * (adc_factor(white_matter * candidate) or 0) for candidate in candidate_factors]
    plausible = [factor for factor in factors if lowest <= white_matter * factor <= highest]
    if not plausible or max(plausible) > _SAME_SCALE_RATIO * min(plausible):
        raise DataError(
            f"its scaling cannot be determined: white matter is at {white_matter:.3g}, and its scl_slope matches no "
            "PhilipsScaleSlope or PhilipsRescaleSlope in its JSON sidecar; give the image and the sidecar as dcm2niix "
            "wrote them"
        )
    return plausible[0]


def check_tensor_maps(maps: Mapping[str, np.ndarray], md_file: Path) -> None:
    """Refuse maps that cannot all be of one tensor, as when one has another unit or two have changed names.

    Args:
        maps: ``md``, and any of ``fa``, ``ad`` and ``rd``, on one grid. The diffusivities share their unit.
        md_file: The file of the first, for the messages.
    """
    inside = maps["md"] > 0
    for kind, (lowest, highest) in _RANGES_BESIDE_MD.items():
        if kind not in maps:
            continue
        values = maps[kind][inside]
        if kind != "fa":
            values = values / maps["md"][inside]
        if not lowest <= np.median(values) <= highest:
            raise DataError(
                f"the {kind.upper()} map beside {md_file} cannot be of the same tensor; check its name and its unit"
            )
