"""Observers of the calls that a script makes to its trackers, a module for each."""
