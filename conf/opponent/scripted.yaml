defaults: [frozen, _self_]

policy: scripted
