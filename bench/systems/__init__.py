"""The systems of `python -m bench peers`. Each is a program that runs in its own environment."""
