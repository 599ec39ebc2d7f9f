"""Transfers among accounts, with the money in keyed state or in PostgreSQL. No handler is idempotent by itself."""
