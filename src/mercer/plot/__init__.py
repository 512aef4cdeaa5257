"""Pictures of fitted models, searches and kernels. Each takes `ax=` and returns its axes."""

from mercer.plot._curves import calibration, precision_recall, roc
from mercer.plot._explanation import importance, waterfall
from mercer.plot._gram import gram
from mercer.plot._regions import boundary, claims, regions
from mercer.plot._search import search
from mercer.plot._shapes import shapes
from mercer.plot._tube import tube

__all__ = [
    "boundary",
    "calibration",
    "claims",
    "gram",
    "importance",
    "precision_recall",
    "regions",
    "roc",
    "search",
    "shapes",
    "tube",
    "waterfall",
]
