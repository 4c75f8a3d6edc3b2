"""The benchmarks. `bench/run.py` runs them."""
