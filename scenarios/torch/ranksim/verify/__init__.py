"""--verify: a verdict on a script that knows nothing of ranksim. ladder.py tells the story.

probe/ runs in the ranks, with PyTorch. The rest runs in the launcher, with NumPy.
"""
