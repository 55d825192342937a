"""Model folders for the MNN runtime."""
