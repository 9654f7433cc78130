# A few minutes on the demo's small images.
name: demo
