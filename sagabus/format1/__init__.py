"""All that is known of what release 0.1.0 stored differently: its runs, and its spellings of routing keys."""
