"""A shop's transactions reach a warehouse that keeps crashing, and each takes effect there once."""
