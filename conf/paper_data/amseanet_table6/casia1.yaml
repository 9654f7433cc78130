# @package _global_
data: {kinds: [splice], shares: "${unless_split_file:[65, 0, 35]}"}
