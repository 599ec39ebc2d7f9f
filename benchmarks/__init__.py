"""Measurements of sagabus, and of the systems that a Python user would pick instead."""
