defaults: [mlp, _self_]

width: 64
layers: [relu]
encoder:
  _target_: marlkit_rendezvous.encoder.AttentionEncoder
  embedding_size: 16
  heads: 2
