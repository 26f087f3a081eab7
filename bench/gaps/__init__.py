"""Looks for calls in which armnorm is slower than something else that a user could write.

cases.py draws the cases, and arrays.py makes their arrays. interfaces.py has armnorm's call for
each, and peers.py has the alternatives. measure.py checks and times them.
"""
