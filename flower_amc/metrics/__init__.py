"""Measures of a trained model: accuracy, confidence intervals, latency and privacy."""
