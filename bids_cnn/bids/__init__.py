"""BIDS in, derivatives out: finding scans, reading images and tables, naming and writing results."""
