"""`gatherd report`: runs as one HTML page."""
