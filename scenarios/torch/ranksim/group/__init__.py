"""torch.distributed over the bus: groups, works and stores."""
