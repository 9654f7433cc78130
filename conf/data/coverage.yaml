defaults: [options, _self_]
layout: coverage
