_target_: marlkit_rendezvous.exploration.Cooling
start: 3.0
half_life: 20_000
