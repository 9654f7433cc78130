# @package _global_
# The guided-noise paper, Table 8.
model: {arpm: false}
