defaults: [options, _self_]
layout: imd2020
