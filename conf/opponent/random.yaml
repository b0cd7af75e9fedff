defaults: [frozen, _self_]

policy: random
