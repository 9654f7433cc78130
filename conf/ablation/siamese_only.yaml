# @package _global_
# AISMSNet without its K-means stage.
input: {stages: [siamese]}
