"""From a command's arguments to its work. This is where torch is first imported."""
