defaults: [recurrent_counterfactual, _self_]

_target_: marlkit_coma.recurrent_critics.RecurrentQV
