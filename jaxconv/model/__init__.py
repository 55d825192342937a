"""A checkpoint bound to its family, and the forward pass over it."""
