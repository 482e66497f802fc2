"""Virtual GPUs: real tensors of device type cuda in host memory, and a check of their streams."""
