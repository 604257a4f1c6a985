"""The architectures of the shipped networks, and their inference in NumPy."""
