"""Classify texts with a kernel of your own, after checking that it is one.

Usage: python examples/own_kernel.py sms.tsv.gz

The file has a label, a tab and a text on each line, as UCI's SMS Spam Collection does.
"""

import argparse
from difflib import SequenceMatcher

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import train_test_split

from mercer import SVCCV
from mercer.io import read_table
from mercer.kernels import Kernel, Normalized, PairFunction, check_kernel, check_mercer


class SharedWords(Kernel):
    """K(s, t) = (1 + the number of words in both)^degree."""

    input_kind = "strings"
    is_psd = True

    def __init__(self, degree=1):
        self.degree = degree

    def block(self, X, Y):
        words = HashingVectorizer(binary=True, norm=None, n_features=2**22)
        return (1 + (words.transform(X) @ words.transform(Y).T).toarray()) ** self.degree


def likeness(s, t):
    """1 where over 30% of the letters match. It is symmetric and looks like a kernel, but is none."""
    return float(SequenceMatcher(None, *sorted([s, t])).ratio() > 0.3)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file")
table = read_table(parser.parse_args().file, header=False, quotes=False).drop_duplicates()
texts, labels = np.array(table["column2"], object), np.array(table["column1"], str)

print("Matching letters:", check_mercer(PairFunction(likeness), texts, max_samples=40))
kernel = Normalized(SharedWords())
print("\nShared words:", check_mercer(kernel, texts))
check_kernel(kernel, texts, skip=["pickle"])  # a class in a script cannot be imported

train, test, y, y_test = train_test_split(texts, labels, stratify=labels, random_state=0)
model = SVCCV(kernel=kernel, Cs=[1, 10], kernel_grid={"kernel__kernel__degree": [1, 2]}, cv=3)
model.fit(train, y)
print(f"\nChose {model.best_params_}")
print(f"Accuracy on {len(test)} held-out texts: {model.score(test, y_test):.4f}")
