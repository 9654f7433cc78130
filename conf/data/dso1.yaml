defaults: [options, _self_]
layout: dso1
