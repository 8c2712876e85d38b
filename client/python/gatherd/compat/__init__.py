"""Stand-ins for other tools' distributed helpers: change one import, and keep the calls."""
