defaults: [options, _self_]
layout: casia2
