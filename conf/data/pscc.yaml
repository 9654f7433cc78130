defaults: [options, _self_]
layout: pscc
