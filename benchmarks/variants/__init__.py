"""The modules that benchmarks/features.py runs in place of the order workload's own, or beside them."""
