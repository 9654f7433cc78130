# A smaller run with a time limit, for two CPU cores.
name: cpu
