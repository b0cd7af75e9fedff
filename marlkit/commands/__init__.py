"""The command line. Only this package and `marlkit.discovery` import Hydra."""
