"""Keras's files, read and written with h5py and without Keras.

`load` is the entry. `locate` and `documents` find and open the files, `architecture` makes the
graphs, and `listed_weights` or `keyed_weights` gives the layers their arrays.
"""
