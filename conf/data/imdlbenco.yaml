defaults: [options, _self_]
layout: imdlbenco
