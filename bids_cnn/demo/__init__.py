"""Simulated people, made from the template, for the demo and the tests."""
