"""Anyone's Flower app, unmodified, on our engines and over the link."""
