defaults: [options, _self_]
layout: nist16
