"""One module for each command. Each runs as a script and with `python -m`."""
