"""The command line. `commands` has a module for each command or group, and the rest is what they share."""
