"""Cross-building and emulation. The Makefile runs these as `python -m tools.NAME`."""
