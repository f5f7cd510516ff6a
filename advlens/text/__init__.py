"""Text operations that need no tensors."""
