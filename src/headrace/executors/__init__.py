"""How jobs reach a worker. An executor carries messages; it decides nothing and stores nothing."""
