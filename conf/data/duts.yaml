defaults: [options, _self_]
layout: duts
