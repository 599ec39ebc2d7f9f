"""The processes of the example shop. `sagabus dev consumers` runs them all."""
