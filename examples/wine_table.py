"""Write scikit-learn's bundled wine data as a CSV with the flaws of a real one, for `make demo`."""

import sys

from sklearn.datasets import load_wine

wine = load_wine(as_frame=True)
table = wine.data.assign(cultivar=[f"cultivar {number + 1}" for number in wine.target])
table.insert(0, "bottle", [f"B-{number:03}" for number in table.index])
table.loc[::25, "magnesium"] = None
table.to_csv(sys.stdout, index=False, na_rep="?", lineterminator="\n")  # or \r\r\n on Windows
