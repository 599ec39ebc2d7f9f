"""Declaring a saga, and compiling it into a checked graph of nodes."""
