_target_: marlkit_rendezvous.critic.PooledValue
width: 64
