# Forgeries synthesized during training. As the main dataset, it reserves 10% of the source images
# for validation and 10% for testing.
name: synthetic
layout: synthetic
root: ${oc.env:FORGELOC_DATA,data}/photos
masks: null
source_layout: photos  # or voc, duts or any other layout that has authentic images
size: 256  # null keeps whole images
kinds: {splice: 0.4, copy-move: 0.2, removal: 0.15, authentic: 0.25}
area: null  # [min, max] target fraction of the image per manipulation; null: a range per kind
weight: 1
held_out: 200  # number of synthetic images in each of the validation and test splits
