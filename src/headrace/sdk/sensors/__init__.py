"""The built-in sensors. Their base is in `sdk.sensor`."""
