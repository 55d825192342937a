"""Checkpoint folders, from which TensorRT-LLM builds engines."""
