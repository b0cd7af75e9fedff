defaults: [recurrent_v, _self_]

_target_: marlkit_coma.independent_critics.RecurrentIndependentV
