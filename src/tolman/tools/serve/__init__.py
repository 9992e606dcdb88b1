"""`tolman serve`: an agent that another program drives, in JSON lines. See docs/serve.md."""
