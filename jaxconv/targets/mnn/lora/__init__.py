"""Split adapters: graphs that add low-rank branches to a base and share its weight file."""
