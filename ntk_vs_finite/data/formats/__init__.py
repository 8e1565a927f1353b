"""A reader for each file format.

`registry` lists the formats and picks one for a path, and `unsupported` names those that are not
read. Sets from tensorflow-datasets are chosen by name and not by path, so `tfds` is not listed.
"""
