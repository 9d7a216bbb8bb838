"""A permission profile's paths and globs, turned into rules over real paths."""
