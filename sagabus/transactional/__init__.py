"""The logic of the inbox and the outbox, in plain SQL. `sagabus.sql` and `sagabus.django` supply transactions."""
