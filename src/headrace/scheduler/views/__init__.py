"""What the command line and the pages both show. It only reads."""
