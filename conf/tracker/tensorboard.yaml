# Writes event files to RUN/tensorboard. Needs: pip install "marlkit[tensorboard]"
_target_: marlkit_tensorboard.tracker.TensorBoardTracker
