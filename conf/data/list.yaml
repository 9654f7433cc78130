defaults: [options, _self_]
layout: list
