"""The production core and engine in a world made from one seed. Start with `world.py`."""
