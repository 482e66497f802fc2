"""Correct scripts of many styles pass, and none passes with a wrong gradient."""

import re

from harness import SCRIPTS
from verify_harness import VerifyCase

STYLES = re.findall(r"@style\ndef (\w+)", (SCRIPTS / "styles.py").read_text())


class Styles(VerifyCase):
    def test_each_style(self):
        self.assertEqual(len(STYLES), 10)
        for style in STYLES:
            with self.subTest(style):
                self.assert_passes(SCRIPTS / "styles.py", style)
                # There the spoilt gradient moves the weights before the step's second forward pass.
                verdict = "undecided" if style == "sharpness_aware" else "wrong"
                self.assert_fails(verdict, SCRIPTS / "styles.py", style, "--spoil")
