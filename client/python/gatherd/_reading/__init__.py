"""What `table`, `report` and `forward` share to read a run."""
