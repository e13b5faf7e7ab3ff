"""The models, in PyTorch: the one definition of each."""
