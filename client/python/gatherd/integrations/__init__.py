"""Optional bridges to training libraries. Each module imports its library."""
