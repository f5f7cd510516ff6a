"""Measurements of a model's dependence on gender, religion or a user's concept."""
