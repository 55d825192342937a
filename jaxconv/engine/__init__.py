"""Running a plan: read, compute and write, tile by tile."""
