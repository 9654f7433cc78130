defaults: [options, _self_]
layout: casia1
