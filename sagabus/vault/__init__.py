"""Encrypting values for a subject who can be forgotten. Extra `vault`, which is imported only once a vault is made."""
