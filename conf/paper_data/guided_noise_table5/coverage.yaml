# @package _global_
init: ${required:init}
fit: {authentic: false}  # the paper's Table 2 counts only forgeries
data: {shares: "${unless_split_file:[75, 0, 25]}"}
