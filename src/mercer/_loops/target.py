"""The level of processor that machine code is made for, and the width of its vectors."""

import hashlib

from llvmlite import binding
from numba import config

# The x86-64 psABI's levels, by LLVM's names. The second has nothing that the loops gain from.
_V3 = "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_X86 = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64": ""}
_FAMILY = _X86 if binding.get_process_triple().startswith("x86_64") else {"generic": ""}
# Each level of this family, from the highest, with its features as NUMBA_CPU_FEATURES spells them.
LEVELS = {name: ",".join(f"+{one}" for one in needs.split()) for name, needs in _FAMILY.items()}


def _host_features() -> str:
    """Return those that Numba compiles for, unless it is told otherwise."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on every system
        return ""
    if not config.ENABLE_AVX:
        features.update({name: False for name in features if name.startswith("avx")})
    return str(features.flatten())


_CPU = config.CPU_NAME or binding.get_host_cpu_name()
_FEATURES = _host_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# The highest level whose code runs here.
LEVEL = next(
    name for name, needs in LEVELS.items() if {*needs.split(",")} <= {"", *_FEATURES.split(",")}
)
# What Numba compiles for in this process: that level if it was told to, or this very processor.
TARGET = (
    LEVEL
    if (LEVEL, LEVELS[LEVEL]) == (_CPU, _FEATURES)
    else f"{_CPU}-{hashlib.sha256(_FEATURES.encode()).hexdigest()[:8]}"
)
HAS_AVX512 = LEVEL == "x86-64-v4"
REGISTER_BYTES = 64 if HAS_AVX512 else 32
LANE_BYTES = 4 * REGISTER_BYTES  # four sums are independent, and so overlap in time
