# @package _global_
# An untrained baseline: a run only splits the data and tests.
model: {name: cfa}
fit: {epochs: null, batch_size: null}
schedule: {shape: null}
