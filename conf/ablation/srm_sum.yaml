# @package _global_
# The guided-noise paper, Table 8.
model: {noise: [srm], fusion: sum, arpm: false}
