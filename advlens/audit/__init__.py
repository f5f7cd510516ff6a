"""Running every default probe on a trained model, without a trainer."""
