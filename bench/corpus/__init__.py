"""Writes the programs that the benchmarks run."""
