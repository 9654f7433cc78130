defaults: [options, _self_]
layout: columbia
