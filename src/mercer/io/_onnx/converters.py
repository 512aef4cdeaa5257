"""Import skl2onnx, which holds the converters of scikit-learn's own estimators."""

from types import ModuleType

from sklearn import linear_model

from mercer._extras import require

# skl2onnx 1.20 imports these for its table of converters, and scikit-learn 1.10 has neither.
REMOVED = ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")


def import_skl2onnx(purpose: str) -> ModuleType:
    """Import it, with empty classes in the place of the removed ones meanwhile."""
    missing = [name for name in REMOVED if not hasattr(linear_model, name)]
    for name in missing:
        setattr(linear_model, name, type(name, (), {}))
    try:
        return require("skl2onnx", "onnx", purpose)
    finally:
        for name in missing:
            delattr(linear_model, name)
