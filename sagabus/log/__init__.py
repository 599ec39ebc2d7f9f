"""Topics, transactions and groups, behind one interface: on Kafka, and in memory."""
