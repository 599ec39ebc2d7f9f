"""Real brokers and workers under seeded faults, and a checker of what they leave behind. See docs/chaos.md."""
