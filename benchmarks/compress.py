"""What compression loses, what it costs, and how much faster the result predicts."""

from functools import partial

from measure import best_time, print_header, print_row, run_cases
from workloads import LARGE, RACE

import mercer

FOLDS = {"adult": 50, "housing-svr": 20, "ijcnn1": 10}  # ijcnn1 has few support vectors to spare


def compare(folder, requests):
    print_header(
        *("Workload", "Sample", "Points", "Score", "Agreement, held out", "On the test rows"),
        *("Fit or compress, s", "Over the fit", "Predict, ms", "Times faster"),
    )
    for name, fold in FOLDS.items():
        work = (RACE | LARGE)[name](folder)
        model = getattr(mercer, work.estimator)(**work.params)
        fit, _ = best_time(partial(model.fit, work.X, work.y))
        predict, expected = best_time(partial(model.predict, work.X_test), 10)
        size, score = len(model.support_), f"{model.score(work.X_test, work.y_test):.4f}"
        print_row(name, "original", size, score, "", "", fit, "", 1e3 * predict, "")
        for request in requests(work, size // fold):
            seconds, small = best_time(partial(mercer.compress, model, **request), 1)
            faster, _ = best_time(partial(small.predict, work.X_test), 10)
            found = small.compression_
            scores = [small.score(work.X_test, y) for y in (work.y_test, expected)]
            figures = (f"{each:.4f}" for each in (scores[0], found.agreement, scores[1]))
            times = seconds, seconds / fit, 1e3 * faster, predict / faster
            print_row(name, found.sample, found.n_components, *figures, *times)


def sizes(folder):
    compare(folder, lambda work, size: [{"n_components": size, "X": X} for X in (work.X, None)])


def agreement(folder):
    compare(folder, lambda work, _: [{"agreement": 0.99, "X": work.X}])


if __name__ == "__main__":
    run_cases(__doc__, sizes, agreement)
