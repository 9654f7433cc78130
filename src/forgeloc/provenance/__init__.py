"""Findings from the metadata and the encoding of a file, apart from the verdict on its pixels."""
