"""The process that a run lives in, and its terminal."""
