"""Measures the partwise command, alone and against its peers.

The driving process imports only the standard library. Linux counts a parent's memory into the peak
of each child that it starts, so anything large runs in a child of its own.
"""
