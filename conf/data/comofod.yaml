defaults: [options, _self_]
layout: comofod
