defaults: [options, _self_]
layout: korus
