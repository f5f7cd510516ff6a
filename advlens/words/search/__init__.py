"""Search methods of word attacks."""
