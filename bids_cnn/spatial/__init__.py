"""The template, its regions, and getting from one voxel grid to another.

World coordinates are RAS+ millimetres. Points have shape (3, ...), and channels come before the voxel axes.
"""
