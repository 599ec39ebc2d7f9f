"""The messages of the example shop: all that its services share."""
