# None for an env with one team. Otherwise the env's pretrained team (unity_soccer has one); else
# self-play if the teams are symmetric; else scripted; else random.
_target_: marlkit_opponents.automatic.choose_opponent
zero_sum_rewards: auto # applies if it selects self-play: see self_play.yaml
