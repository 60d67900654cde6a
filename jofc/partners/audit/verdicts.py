"""From the findings to a verdict for each object, and to corrections that fit together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc.partners.audit.assays import NO_OBJECT
from jofc.partners.audit.findings import FLAG_PROBABILITY, Findings
from jofc.partners.audit.odds import Hypothesis

MAX_OK_PROBABILITY = 0.01


class Corrections(NamedTuple):
    """For each object, the correction of its record in one assay."""

    is_needed: np.ndarray
    assays: np.ndarray
    sources: np.ndarray  # the suggested object, or NO_OBJECT
    probabilities: np.ndarray  # that the suggestion is right
    is_blamed: np.ndarray  # whether that assay is known to be the one at fault


@dataclass(frozen=True)
class Verdicts:
    """An entry for each object."""

    probabilities: np.ndarray  # NaN for an object with one record
    names: np.ndarray
    partners: np.ndarray  # the object that its record belongs with, or NO_OBJECT
    corrections: Corrections


class TracedErrors(NamedTuple):
    """Masks of the flagged objects whose source is named."""

    is_swap: np.ndarray
    is_shift: np.ndarray
    is_duplicate: np.ndarray


def decide_verdicts(findings: Findings, is_present: np.ndarray) -> Verdicts:
    """Name each object's error. ``is_present`` says which assays have a record of which object."""
    objects = np.arange(len(findings.probabilities))
    is_flagged = findings.probabilities > FLAG_PROBABILITY
    is_single = is_present.sum(axis=0) < 2
    traced = _trace_errors(findings, is_flagged)
    sources = np.where(np.any(traced, axis=0), findings.sources, NO_OBJECT)

    # The two objects of a swap are corrected in one assay: that of the one which blames its own.
    partner_priority = findings.is_blamed[sources] + (sources < objects) / 2
    deciders = np.where(traced.is_swap & (partner_priority > findings.is_blamed), sources, objects)
    assays = findings.assays[deciders]
    can_blame = traced.is_duplicate | (len(is_present) > 2)
    is_blamed = is_flagged & findings.is_blamed[deciders] & can_blame
    followers = np.full(len(objects), NO_OBJECT)  # whose record is to take this object's label
    followers[sources[traced.is_shift]] = objects[traced.is_shift]

    assay_names = np.array([f"D{number}" for number in range(1, len(is_present) + 1)], object)
    conditions, names = zip(
        (is_single, "only in " + assay_names[is_present.argmax(axis=0)]),
        (traced.is_swap & ~is_single[sources], "swapped"),
        (traced.is_duplicate, "second sample in " + assay_names[assays]),
        ((sources != NO_OBJECT) | (followers != NO_OBJECT), "shifted"),
        (is_flagged, "matches nobody"),
        (findings.probabilities <= MAX_OK_PROBABILITY, "ok"),
        strict=True,
    )
    is_source_named = (followers == NO_OBJECT) | (is_blamed & (sources != NO_OBJECT))
    partners = np.where(is_source_named, sources, followers)
    source_probabilities = np.where(sources == NO_OBJECT, 1, findings.source_bounds)
    is_needed = is_flagged & is_present[assays, objects] & (~is_single | (sources != NO_OBJECT))
    return Verdicts(
        probabilities=np.where(is_single, np.nan, findings.probabilities),
        names=np.select(conditions, names, "cannot tell"),
        partners=np.where(is_flagged | is_single, partners, objects),
        corrections=Corrections(
            is_needed, assays, sources, findings.probabilities * source_probabilities, is_blamed
        ),
    )


def _trace_errors(findings: Findings, is_flagged: np.ndarray) -> TracedErrors:
    """Return the errors that agree with those of their sources, so as to make one relabelling."""
    sources = findings.sources
    is_named = is_flagged & (findings.source_probabilities > 0.5)
    is_duplicate = is_named & (findings.hypotheses == Hypothesis.DUPLICATE)
    is_moved = is_named & ~is_duplicate
    is_swap = is_moved & is_moved[sources] & (sources[sources] == np.arange(len(sources)))
    can_vacate = is_flagged & ~is_swap
    is_shift = is_moved & can_vacate[sources] & (findings.assays[sources] == findings.assays)
    # Of two records that claim one label, the likelier gets it.
    claims = np.where(is_shift, findings.probabilities * findings.source_probabilities, 0)
    is_shift &= pd.Series(claims).groupby(sources).rank("first", ascending=False).to_numpy() == 1
    return TracedErrors(is_swap, is_shift, is_duplicate)
