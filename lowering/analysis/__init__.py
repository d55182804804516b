"""Questions about a list of steps, which passes share. Nothing here changes the IR."""
