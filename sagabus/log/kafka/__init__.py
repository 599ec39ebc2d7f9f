"""The log on Apache Kafka.

It uses aiokafka's SASL exchanges, protocol classes and record codecs, but not its producer or consumer, which can
commit a transaction that lost a batch and can stop for good on a compacted topic. docs/internals.md lists the reasons.
"""

from sagabus.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
