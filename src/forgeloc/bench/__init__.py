"""The benchmarks of `forgeloc bench`: each feature and its baseline, in separate processes."""
