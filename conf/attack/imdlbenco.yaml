# IMDLBenCo's robustness grid. Its noise levels are variances on the 0-255 scale.
blur: [3, 7, 11, 15, 19, 23]
noise_variance_255: [3, 7, 11, 15, 19, 23]
jpeg: [100, 90, 80, 70, 60, 50]
