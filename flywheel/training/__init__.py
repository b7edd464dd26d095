"""Model training in PyTorch. Only the process of a training run imports this package."""
