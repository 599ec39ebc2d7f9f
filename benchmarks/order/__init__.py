"""The order workload as sagabus services, one module for each process."""
