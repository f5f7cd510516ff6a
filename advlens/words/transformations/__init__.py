"""Sources of candidate edits."""
