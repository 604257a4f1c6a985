"""Training of the shipped networks on scans that are simulated from healthy participants. See docs/development.md."""
