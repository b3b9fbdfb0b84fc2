"""From PyTorch code to a formula's graph, by running it and watching the ATen operators."""
