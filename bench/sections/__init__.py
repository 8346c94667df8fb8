"""A module for each section of docs/benchmarks.md, with one entry point: `measure(bench)`."""
