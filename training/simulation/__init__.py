"""The simulator: small random transforms that turn a source head into a scan with known labels."""
