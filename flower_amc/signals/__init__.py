"""Received signals (eq. 1-3), their constellation images, and the best possible accuracy."""
