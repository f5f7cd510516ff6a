"""Device-specific implementations of the packed encoder's operations."""
