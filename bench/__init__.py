"""One module for each table in docs/benchmarks.md. Run them as `python -m bench.NAME`."""
