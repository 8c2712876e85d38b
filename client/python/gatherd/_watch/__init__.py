"""`Worker.watch`: per-layer statistics of a PyTorch model."""
