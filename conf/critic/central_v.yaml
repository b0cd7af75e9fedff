defaults: [counterfactual, _self_]

_target_: marlkit_coma.critics.CentralV
