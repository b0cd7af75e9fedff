"""The choices that this plugin adds, in a directory for each config group."""
