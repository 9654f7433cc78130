# @package _global_
# AISMSNet as published: no registration, and all of the paper's augmentations.
reference: stretch
augment: {blocks: {paper: true}}
