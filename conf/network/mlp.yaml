defaults: [lstm, _self_]

cell: null
width: 128
layers: [relu, relu]
previous_action: false
