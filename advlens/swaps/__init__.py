"""Counterfactual rewriting: replacing the words of one demographic group with those of another."""
