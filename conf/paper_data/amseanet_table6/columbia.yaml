# @package _global_
data: {shares: "${unless_split_file:[65, 0, 35]}"}
