"""Pure array functions for quantizing and packing weights. Each one can be jit-compiled."""
