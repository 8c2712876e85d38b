"""What `table`, `view`, `report` and `forward` share to read a run."""
