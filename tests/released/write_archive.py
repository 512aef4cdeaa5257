"""How each release wrote its archive, with skops 0.16. An archive is never written again.

PYTHONPATH=RELEASE/src:tests python tests/released/write_archive.py RELEASE

An archive has a folder for each way of storing, and `answers.json`, which says what each object
showed in that release. Release 0.1.0 is commit 3938e0e, and 0.2.0 is commit 3eeb5d3.
"""

import contextlib
import io
import json
import pickle
import subprocess
import sys
import tarfile
import tempfile
import warnings
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import skops.io
from distributed import Client
from sklearn.base import clone
from sklearn.model_selection import KFold

import mercer
from mercer import SVC, SVCCV
from mercer import kernels as k
from mercer.io import DataWarning, TableModel, read_table

from released import cases, user_code
from released.shown import WITH_CODE, outputs, plain, shown

IS_FIRST = mercer.__version__ == "0.1.0"
later = None if IS_FIRST else import_module("released.cases_0_2")
SAMPLES = cases.SAMPLES if IS_FIRST else later.SAMPLES
FITTED = cases.FITTED if IS_FIRST else cases.FITTED | later.FITTED
PUBLIC = ["mercer", "mercer.io", "mercer.kernels", "mercer.plot", "mercer.distributed"]


def raised(function):
    try:
        function()
    except Exception as error:  # noqa: BLE001 - whichever it is, a user can store it
        return error
    raise AssertionError("Nothing was raised.")


def parts(fitted, folder):
    """What attributes and functions hand out, each of which a user can store by itself."""
    model, search, X = fitted["svc-ovo"], fitted["svrcv"], cases.SAMPLES["dense"]
    tables = ["table-search", "table-sparse", "table-text"]
    unstorable = SVC().fit(X[:2], [0, 1]).set_params(C=Fraction(1))
    (folder / "table.csv").write_text("name,size\nant,1\nbee,2\n")
    yield "subproblems", model.certificate_.subproblems
    yield "subproblem", model.certificate_.subproblems[1]
    yield "columns", {name: [fitted[name].columns_, fitted[name].target_] for name in tables}
    yield "functions", dict(zip("abc", model.functions_, strict=True)) | {
        "section": k.RBF(0.5).section(X[0]),
        "of a frame": fitted["svc-frame"].functions_[0],
    }  # fmt: skip
    yield "search-parts", {"cv_results_": search.cv_results_, "scorer_": search.scorer_}
    yield "method", model.predict_proba
    yield "read-table", read_table(folder / "table.csv")
    yield "errors", [
        raised(lambda: SVC(C=-1).fit(X[:2], [0, 1])),
        raised(lambda: k.RBF().feature_map(X)),
        raised(lambda: mercer.load(folder / "table.csv")),
        raised(lambda: mercer.save(unstorable, folder / "unstorable")),
        DataWarning("A column was left out."),
    ]  # fmt: skip
    modules = map(import_module, PUBLIC)
    yield "public-names", [getattr(each, name) for each in modules for name in each.__all__]


def loaded_from_files(fitted, folder):
    own = {"Cs": [1], "gammas": [0.5], "cv": user_code.Halves(), "scoring": user_code.hits}
    case = cases.FITTED["svccv"]
    models = {
        "own-code": ("dense", SVCCV(**own).fit(case.X, case.y)),
        "own-scorer": ("dense", SVCCV(**own | {"cv": KFold(2)}).fit(case.X, case.y)),
        "table-own-code": ("frame", TableModel(SVCCV(**own)).fit(SAMPLES["frame"][:18], case.y)),
        **{n: (FITTED[n].samples, fitted[n]) for n in ("svrcv", "table-search", "svr-composite")},
    }
    for name, (samples, model) in models.items():
        mercer.save(model, folder / "model")
        yield f"loaded-{name}", samples, mercer.load(folder / "model")


def trained_by_command(folder):
    later.TRAINING_TABLE.to_csv(folder / "training.csv", index=False)
    runs = {name: ("table", f"training.csv {line}") for name, line in later.COMMANDS.items()}
    mercer.io.write_libsvm(SAMPLES["sparse"][:18], cases.TARGETS["two"], folder / "rows.libsvm")
    runs["command-libsvm"] = "sparse", "rows.libsvm"
    for name, (samples, line) in runs.items():
        command = [sys.executable, "-m", "mercer", "train", *line.split(), "--holdout", "0"]
        subprocess.run([*command, "-o", name], check=True, cwd=folder, capture_output=True)
        yield name, samples, mercer.load(folder / name)


def things(folder):
    """Yield a name, the name of the samples that the object is asked about, and the object."""
    fitted = {name: clone(case.estimator).fit(case.X, case.y) for name, case in FITTED.items()}
    yield from ((name, FITTED[name].samples, model) for name, model in fitted.items())
    yield from ((name, "dense", make()) for name, make in cases.IMPORTED.items())
    samples = {"kernel": "positive", "pair-kernel": "texts"}
    yield from ((name, samples.get(name, "dense"), make()) for name, make in cases.OTHERS.items())
    yield from ((name, "dense", part) for name, part in parts(fitted, folder))
    yield from loaded_from_files(fitted, folder)
    if not IS_FIRST:
        yield from later.derived(fitted)
        yield from trained_by_command(folder)


def model_file(thing, folder):
    mercer.save(thing, folder / "model")
    return (folder / "model").read_bytes()


def skops_file(thing, queries):
    """skops cannot store every object, nor read back all that it stores."""
    content = skops.io.dumps(thing)
    copy = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    if json.dumps(shown(copy, queries)) != json.dumps(shown(thing, queries)):
        raise ValueError("It comes back changed.")
    return content


def stored_objects(folder):
    files, answers = {}, {}
    for name, samples, thing in things(folder):
        queries = SAMPLES[samples][-cases.QUERIES :]
        unused = pickle.dumps(thing)
        answers[name] = {"samples": samples, "shown": shown(thing, queries)}
        files[f"pickle/{name}"] = unused
        assert pickle.dumps(thing) == unused  # so one pickle stands for a used object too
        for way, write, extra in [("mercer", model_file, folder), ("skops", skops_file, queries)]:
            try:
                files[f"{way}/{name}"] = write(thing, extra)
            except Exception as error:  # noqa: BLE001 - what a release could not store needs no pin
                print(f"no {way}/{name}: {error!r:.150}")
        if f"mercer/{name}" in files:  # which leaves out a scorer or a splitter that is code
            kernel = thing.kernel if name in WITH_CODE else None
            answers[name]["from file"] = shown(mercer.load("model", kernel=kernel), queries)
    for name, case in FITTED.items():
        files[f"unfitted/{name}"] = pickle.dumps(clone(case.estimator))
        answers[name]["unfitted"] = plain(case.estimator)
    return files, answers


def stored_checkpoints(folder):
    files, answers = {}, {}

    def keep(name, case, model):
        files[f"checkpoint/{name}"] = (folder / name).read_bytes()
        queries = SAMPLES[case.samples][-cases.QUERIES :]
        answers[f"checkpoint/{name}"] = {
            "dual_objective": model.certificate_.dual_objective,
            "outputs": outputs(model, queries),
        }

    for name, case in later.CHECKPOINTS.items():
        keep(name, case, later.fit_locally(case, folder / name))
    case = later.CHECKPOINTS["two-classes"]
    keep("unfinished", case, later.fit_locally(case, folder / "unfinished", max_iter=4))
    with Client(
        processes=False,
        n_workers=2,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as client:
        for name, case in later.DASK_CHECKPOINTS.items():
            keep(f"dask-{name}", case, later.fit_on_cluster(case, folder / f"dask-{name}", client))
    return files, answers


def main(release):
    assert Path(mercer.__file__).is_relative_to(release.resolve()), mercer.__file__
    path = Path(__file__).resolve().parent / "archives" / f"{mercer.__version__}.tar.xz"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        files, answers = stored_objects(Path())
        if not IS_FIRST:
            checkpoints, fits = stored_checkpoints(Path())
            files, answers = files | checkpoints, answers | fits
    files["answers.json"] = json.dumps(answers, separators=(",", ":")).encode()
    with tarfile.open(path, "x:xz") as archive:
        for name, content in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
