# lbforaging's Foraging-8x8-2p-2f-coop-v3. With sight=2 it is Foraging-2s-8x8-2p-2f-coop-v3.
_target_: marlkit_envs.foraging.Foraging
size: 8
players: 2
foods: 2
cooperative: true
sight: null  # the whole board
max_level: 2
penalty: 0
max_steps: 50
