"""File readers and atomic writers."""
