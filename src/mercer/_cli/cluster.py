"""`mercer train --scheduler`. Importing this needs Dask."""

import os
from typing import Any

import numpy as np

import mercer.distributed
from mercer._cli.options import TrainOptions
from mercer._cli.validation import Validation
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.structure import Structure
from mercer._utils.arrays import Indices, Samples
from mercer._utils.messages import notice
from mercer.distributed._parquet import RemoteParts, connected


class OnCluster:
    def __init__(self, scheduler: str, path: str, options: TrainOptions) -> None:
        self._scheduler = scheduler
        # If the workers read the folder, then the command has only a sample of its rows.
        self.parts = _remote_parts(scheduler, path, options) if os.path.isdir(path) else None

    def fit(
        self,
        estimator: Any,
        preprocessing: Preprocessing,
        X: Samples,
        y: Any,
        given: dict[str, Any],
        validation: Validation,
        rows: Indices,
    ) -> None:
        """X, y and what is `given` are those of these rows of the command's table."""
        with connected(self._scheduler) as client:
            if self.parts:
                structure = Structure(validation.units, validation.column)
                X, y, given["sample_weight"] = self.parts.collections(
                    client, preprocessing, rows, structure
                )
                if self.parts.rows != rows.size:
                    given.pop("groups", None)  # which are only the sample's
            mercer.distributed.fit(estimator, X, y, client=client, **given)


def _remote_parts(scheduler: str, path: str, options: TrainOptions) -> RemoteParts | None:
    """Return a folder's parts, if the cluster's workers can read them in the command's place."""
    how, settings, decision = options.validation, options.settings, options.decision
    needs_rows = {
        "--tune": options.tune,
        "--threshold": decision.threshold,
        "--coverage": decision.coverage,
        "a second --target": len(set(options.target or ())) > 1,
        "--cv": how.cv,
        "--group": how.group,
        "--time": how.time,
        "--checkpoint": options.long_fit.checkpoint,
        "crammer-singer": settings.multi_class == "crammer-singer",
        "-C inf": np.inf == settings.C,
    }
    if flags := [flag for flag, given in needs_rows.items() if given]:
        reason = f"{flags[0]} needs them"
    elif (parts := RemoteParts(scheduler, how.seed % 2**32, settings.max_time)).are_at(path):
        return parts
    else:
        reason = "the workers do not find the same files there"
    notice(f"The rows of {path} are read here and sent to the cluster, since {reason}.")
    return None
