defaults: [options, _self_]
layout: photos
