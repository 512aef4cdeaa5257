"""Compare what an object shows now with what was recorded of it."""

import math


def assert_holds(current, recorded, tolerance=1e-8, where="answers"):
    """Require all that was recorded. A mapping may have gained keys, such as new parameters."""
    if isinstance(recorded, dict):
        for key in recorded:
            assert key in current, f"{where} has lost {key}"
            assert_holds(current[key], recorded[key], tolerance, f"{where}.{key}")
    elif isinstance(recorded, list):
        assert len(current) == len(recorded), where
        for index, pair in enumerate(zip(current, recorded, strict=True)):
            assert_holds(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(recorded, float):
        is_close = math.isclose(current, recorded, rel_tol=tolerance, abs_tol=tolerance)
        both_nan = math.isnan(current) and math.isnan(recorded)
        assert is_close or both_nan, f"{where} is {current}, and was {recorded}"
    else:
        assert (type(current), current) == (type(recorded), recorded), (
            f"{where} is {current!r}, and was {recorded!r}"
        )
