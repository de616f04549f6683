"""Commands: giving them, getting them to the owner of a run, and what each does. Only the owner applies one."""
