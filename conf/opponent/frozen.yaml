_target_: marlkit_opponents.frozen.Frozen
policy: null # a run directory, a checkpoint, an ML-Agents .onnx file, or a directory with one per role
