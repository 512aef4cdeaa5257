"""From the cells of a table to the input of a kernel machine."""
