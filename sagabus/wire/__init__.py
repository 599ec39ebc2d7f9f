"""What is written on topics: message classes, their JSON, their CloudEvents headers and where they go."""
