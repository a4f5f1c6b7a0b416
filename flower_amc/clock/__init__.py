"""Simulated time, from the ledger's events and from counted operations."""

from flower_amc.clock.clock import Clock, Departure, Leg, Waiting

__all__ = ["Clock", "Departure", "Leg", "Waiting"]
