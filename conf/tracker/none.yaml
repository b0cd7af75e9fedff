# Metrics are written to the run directory only.
{}
