defaults: [options, _self_]
layout: voc
