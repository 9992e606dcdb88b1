"""The command line: parse, call, print. It imports the rest only when a command needs it."""
