torchrun_arguments = []
