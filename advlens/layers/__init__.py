"""How an attack on the input moves the hidden states, and how similar two models' hidden states are."""
