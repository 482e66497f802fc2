bug_names = []
