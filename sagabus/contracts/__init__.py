"""What other teams and languages need to know of a set of services: their messages, topics and ACLs."""
