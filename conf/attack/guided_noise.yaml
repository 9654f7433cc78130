# The guided-noise paper's Table 7.
resize: [0.78, 0.25]
blur: [3, 15]
noise_std: [3, 15]
jpeg: [100, 50]
