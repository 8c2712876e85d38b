"""A model that was pickled while it was watched may name its hook by this module."""

from .._watch.activations import _Hook as _Hook
