# The other team learns too, with its own copy of the run's learner, critic, network and exploration.
_target_: marlkit_opponents.co_train.CoTrain
overrides: null # changes to that copy, as on the command line: "learner=mappo network.width=128"
init: auto # its initial network: a run directory, a checkpoint or null; auto: `init`, if that was co-trained
yardstick: null # the policy to evaluate the run's team against; null: pretrained, scripted or random, the first available
