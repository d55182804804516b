"""What a program costs and needs, for people to read."""
