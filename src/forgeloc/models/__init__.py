"""The networks, as plain `nn.Module` classes.

Checkpoints store each network's class path, its constructor arguments and the names of all
attributes that hold a submodule, a parameter or a persistent buffer. Optimizer states also depend
on the order in which those attributes are assigned.
"""
