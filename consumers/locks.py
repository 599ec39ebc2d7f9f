"""The locks that several sagas share."""

from sagabus import Lock

orders = Lock("order-lock")
