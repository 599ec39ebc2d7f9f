"""The monitor: a Faust table of every run's progress, with a dashboard and an HTTP API. It decides nothing."""
