"""Fast, exact CRF layers for PyTorch, and their generative twins."""
