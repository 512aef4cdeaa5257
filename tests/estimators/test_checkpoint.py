import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from mercer._training.checkpoint import fingerprint
from mercer.kernels import RBF, Kernel, Normalized, Spectrum, Subsequence

from reference import assert_converged
from samples import blobs

MACHINES = [
    SVC(),
    SVC(multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    NuSVC(),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVC(probability=True),
]
X, y = blobs(900, 3, width=4)
FIXTURE = Path(__file__).parent / "version-1.checkpoint"


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_a_fit_goes_on_from_its_checkpoint(either_solver, machine, tmp_path):
    path, cold = tmp_path / "fit", clone(machine).set_params(tol=1e-5).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        clone(machine).set_params(max_iter=30).fit(X, y, checkpoint=path)
    resumed, again = (clone(cold).fit(X, y, checkpoint=path) for _ in range(2))
    assert_converged(resumed, X, y)
    assert resumed.certificate_.dual_objective == pytest.approx(
        cold.certificate_.dual_objective, rel=1e-6
    )
    assert np.sum(again.n_iter_) <= np.sum(cold.n_iter_) / 10


@pytest.mark.slow
def test_after_kill_9(tmp_path):
    code = """
import os, sys, numpy as np, mercer
from mercer._training import checkpoint
from mercer._solver.options import ProgressCallback
checkpoint.SHORTEST_WAIT = checkpoint.LONGEST_WAIT = 0
def die_near_the_end(self, gap):
    if gap < 0.1 and os.path.exists("fit"):
        os._exit(9)  # like a kill, it allows no clean-up
checkpoint.FileCheckpointer.tick, ProgressCallback.gap = checkpoint.FileCheckpointer.write, die_near_the_end
mercer.SVC(C=3).fit(np.load("X.npy"), np.load("y.npy"), checkpoint="fit")
"""
    data, labels = blobs(6000, spread=2)
    np.save(tmp_path / "X.npy", data)
    np.save(tmp_path / "y.npy", labels)
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    with pytest.warns(ConvergenceWarning):
        found = SVC(C=3, max_iter=0).fit(data, labels, checkpoint=tmp_path / "fit").certificate_
    resumed = SVC(C=3).fit(data, labels, checkpoint=tmp_path / "fit")
    cold = SVC(C=3).fit(data, labels)
    assert_converged(resumed, data, labels)
    assert found.dual_objective > 0.9 * cold.certificate_.dual_objective
    assert resumed.certificate_.dual_objective == pytest.approx(
        cold.certificate_.dual_objective, rel=1e-6
    )


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    path, moved = tmp_path / "fit", X.copy()
    SVC().fit(X, y, checkpoint=path)
    stored, moved[500, 1] = path.read_bytes(), moved[500, 1] + 1e-13
    others = [
        SVC(C=2),
        SVC(gamma=0.3),
        SVC(kernel=RBF(2)),
        SVC(multi_class="ovr"),
        SVC(class_weight={0: 2}),
        SVR(),
    ]
    cases = [(other, (X, y)) for other in others]
    cases += [(SVC(), data) for data in [(moved, y), (X, y[::-1]), (X, y, 1 + y), (X[1:], y[1:])]]
    for machine, data in cases:
        with pytest.raises(ValueError, match="other data or parameters"):
            machine.fit(*data, checkpoint=path)
    assert path.read_bytes() == stored


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "fit"
    SVC().fit(X, y, checkpoint=path)
    stored = path.read_bytes()
    for content, cause in [
        (stored[:-9], "not a whole checkpoint"),
        (b"a,b\n1,2\n", "not a whole checkpoint"),
        (stored[:-3] + b"abc", "damaged"),
        (stored.replace(b'"version":"1"', b'"version":"2"'), "version 2"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            SVC().fit(X, y, checkpoint=path)
    with pytest.raises(FileNotFoundError, match="folder"):
        SVC().fit(X, y, checkpoint=tmp_path / "absent" / "fit")


def test_strings_have_a_fingerprint(tmp_path):
    texts, labels, model = ["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1], SVC(kernel=Spectrum(2))
    model.fit(texts, labels, checkpoint=tmp_path / "fit")
    assert clone(model).fit(texts, labels, checkpoint=tmp_path / "fit").n_iter_ == 0
    with pytest.raises(ValueError, match="other data"):
        model.fit(["ab", "cabd", "xyz", "xyw"], labels, checkpoint=tmp_path / "fit")


def test_string_kernels_keep_the_fingerprint_of_version_1():
    known = "e1b30abbb4e3372fd9bbbb0e58c6610a15df48dedb2d559b33c3ae6427696ac5"
    assert fingerprint(Normalized(Spectrum(2)) + Subsequence()) == known
    assert fingerprint(Normalized(Spectrum(2, fold_case=True)) + Subsequence()) != known


def test_a_users_kernels_keep_the_fingerprint_of_version_1():
    class Own(Kernel):
        def __init__(self, fold_case=False):
            self.fold_case = fold_case

    class Heir(Spectrum):
        pass

    known = "4d8e15f74d5330f5fe5f16e668deea4853ffac33468ebc8594cf83ec7db641a0"
    assert fingerprint(Own(), Heir()) == known


def test_a_checkpoint_of_version_1_always_opens(tmp_path):
    """It holds the finished fit below. Never write it again."""
    (tmp_path / "fit").write_bytes(FIXTURE.read_bytes())
    data, labels = np.arange(24.0).reshape(12, 2) % 7, np.arange(12) % 3
    model = SVC(C=2, max_iter=0).fit(data, labels, checkpoint=tmp_path / "fit")
    assert_converged(model, data, labels)
