defaults: [options, _self_]
layout: cocoglide
