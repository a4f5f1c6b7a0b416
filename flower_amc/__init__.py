"""All that the author of a strategy, a model or a link imports, in sub-packages by subject."""
