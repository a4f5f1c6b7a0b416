"""One run: its checks, its round loop, its checkpoint and its folder."""
