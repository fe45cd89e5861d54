"""The slab, the wall and the battery, as forward models."""
