# The published recipe.
name: paper
