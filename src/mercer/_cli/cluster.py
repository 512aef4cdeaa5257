"""`mercer train --scheduler`. Importing this needs Dask."""

import os

import numpy as np

from mercer._cli.options import TrainOptions
from mercer._messages import notice
from mercer.distributed._parquet import RemoteParts


def remote_parts(path: str, options: TrainOptions) -> RemoteParts | None:
    """Return a folder's parts, if the cluster's workers can read them in the command's place."""
    if (scheduler := options.long_fit.scheduler) is None or not os.path.isdir(path):
        return None
    how, settings, decision = options.validation, options.settings, options.decision
    needs_rows = {
        "--tune": options.tune,
        "--threshold": decision.threshold,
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
