# The options of every dataset; see docs/configuration.md.
name: ${.layout}
layout: ???
root: ${oc.env:FORGELOC_DATA,data}/${.layout}
base: null
mask_colour: null
trust_masks: false
kinds: null
split_file: null
shares: null
counts: null
split_seed: 0
weight: 1
authentic_share: null
