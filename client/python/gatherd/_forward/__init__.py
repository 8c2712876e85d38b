"""`gatherd forward`: a run sent to a tracker."""
