"""Pure functions of tensors: distributions, returns and losses."""
