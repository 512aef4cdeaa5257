"""The entries and sections that the kernels' docstrings share."""

from mercer._utils.docstrings import Glossary

_ENTRIES = """
X : array-like, sparse matrix, DataFrame or sequence
    The samples, of the kind that the kernel takes.
y : None
    Ignored.
gamma : float
    At least 0. The larger it is, the narrower the kernel.
fold_case : bool
    Whether upper and lower case count as the same letter, by `str.casefold`.
n_features_in_ : int
    The number of columns in `fit`, if the samples have columns.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Their names, if X was a DataFrame with names that are strings.
"""
_ALWAYS = "is_psd : bool\n    True: every Gram matrix is positive semidefinite."
_AS_INNER = "is_psd : bool or None\n    That of `kernel`: True, False, or None for not known."

COMMON = Glossary(_ENTRIES)
RETURNS_SELF = Glossary(_ENTRIES, Returns="self")
PSD_KERNEL = Glossary(_ENTRIES, Attributes=_ALWAYS)
KERNEL_WRAPPER = Glossary(_ENTRIES, Attributes=_AS_INNER)
