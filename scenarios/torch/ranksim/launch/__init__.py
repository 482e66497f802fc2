"""The side of the `ranksim` process: it starts the ranks' processes, and runs their worlds."""
