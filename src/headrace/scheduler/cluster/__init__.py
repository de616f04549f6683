"""What an owner does when work runs on other machines. One machine alone imports only `joining`."""
