"""The order workload on other systems. These run in a venv of their own: see install.py."""
