"""Every use of PyTorch's private parts. A new version of PyTorch should need changes only here."""
