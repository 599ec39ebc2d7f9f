"""The one partition worker. It knows nothing of sagas: records and due timers in, rows and messages out."""
