"""Uses of a finished run's model: evaluate, classify, export, and measure its privacy."""
