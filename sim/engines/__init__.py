"""Engines: three ways to run the same ServerApp and ClientApp."""

ENGINES = ("ray", "inline", "flower")
