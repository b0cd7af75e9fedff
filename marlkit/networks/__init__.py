"""The agent network and its layers."""
