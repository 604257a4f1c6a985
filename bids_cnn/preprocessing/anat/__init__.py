"""From a T1-weighted scan to tissue maps."""
