# A few small steps that verify the setup.
name: smoke
