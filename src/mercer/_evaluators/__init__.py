"""Points as a kernel sees them: prepared once, then asked for tiles of kernel values by index."""
