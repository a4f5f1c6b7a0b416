"""An ordinary PyTorch app, laid out as Flower's quickstart. It knows nothing of the link."""
