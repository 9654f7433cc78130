defaults: [options, _self_]
layout: manifest
