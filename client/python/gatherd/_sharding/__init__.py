"""Which part of a distributed tensor this rank holds, and which ranks hold copies of it."""
