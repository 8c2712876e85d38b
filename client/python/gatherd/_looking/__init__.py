"""What reads a run after the fact, or beside it: `table`, `report` and `forward`."""
