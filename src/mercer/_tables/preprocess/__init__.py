"""From a table to the input of a kernel machine."""
