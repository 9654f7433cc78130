defaults: [options, _self_]
layout: folder
