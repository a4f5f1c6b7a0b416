"""From a receiver's capture to what a model can take: bursts, at baseband and at its rate."""
