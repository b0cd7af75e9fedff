defaults: [frozen, _self_]

policy: pretrained
