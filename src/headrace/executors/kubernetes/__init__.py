"""A pod for each attempt. This only makes, watches and deletes pods: the process in the pod speaks to the leader."""
