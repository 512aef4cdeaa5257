"""The entries and sections that the pictures' docstrings share."""

from mercer._utils.docstrings import Glossary

_ANY = """
ax : matplotlib Axes
    Where to draw. None makes a new pyplot figure.
explanation : Explanation
    What `mercer.explain` returned.
X : samples
    The rows to draw, as `predict` takes them. Of more than 2,000, a random sample is drawn.
y : array-like of shape (n_samples,)
    Their classes.
columns : pair of int or of str
    The positions or names of the two columns to slice along, with each other one at its median or
    commonest value. With None, data of more than two columns is projected onto a plane.
"""
_TWO_PANELS = """
ax : pair of matplotlib Axes, or one Axes
    Where to draw the two panels. One subplot is split in two, and None makes a new pyplot figure.
"""
_CURVE = """
model : estimator
    A fitted classifier or one-class model, or a search, Pipeline or TableModel around one.
X : samples
    Rows that the model was not fitted on, as `predict` takes them.
y : array-like of shape (n_samples,)
    Their classes. For a one-class model, -1 for an anomaly and 1 otherwise.
pos_label : label
    The class to draw a curve for, against the rest. None means the positive one of two classes, or
    each of up to ten.
"""

ONE_PANEL = Glossary(_ANY, Returns="matplotlib Axes")
TWO_PANELS = Glossary(_ANY + _TWO_PANELS, Returns="tuple of two matplotlib Axes")
CURVE = Glossary(_ANY + _CURVE, Returns="matplotlib Axes")
