# Gaussian noise; variance on the 0-1 scale.
noise_variance: [0.002, 0.004, 0.006, 0.008, 0.01]
