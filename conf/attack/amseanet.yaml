# AMSEANet's Table 1.
defaults: [jpeg, noise, resize]
