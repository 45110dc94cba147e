"""Outgoing HTTP: signing, the address guard and the sender."""
