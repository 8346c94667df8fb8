"""Training and using models through the `gradbus` command."""
