"""Shapes of work that stress one dimension each, at a usual size and at ten times that."""
