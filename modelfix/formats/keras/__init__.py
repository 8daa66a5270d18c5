"""Keras models: whole HDF5 files, `.keras` zips, and JSON beside its weights.

The importer keeps each layer as its Keras wrote it. The repairs bring the layers to Keras 3's
names, layouts and meanings, and the lowerings know only those. So the proof of an export is also a
proof of the repairs.
"""
