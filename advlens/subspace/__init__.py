"""The directions that perturbations have in common, and a model's accuracy with and without them."""
