"""A run's current values in Parquet. src/record/reading/cache_update.h works out what they are."""
