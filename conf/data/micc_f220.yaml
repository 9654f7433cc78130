defaults: [options, _self_]
layout: micc_f220
