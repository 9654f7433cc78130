# @package _global_
# The paper uses the copy-moves too, and gives no split.
data: {kinds: all, shares: "${unless_split_file:[70, 10, 20]}"}
