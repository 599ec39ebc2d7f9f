"""Workloads of many shapes, each chosen by the `SHAPE` variable: a JSON object of the fields of `shapes.Shape`."""
