"""Turning a folder or a hub id into a checkpoint."""
