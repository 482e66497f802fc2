"""--junit of torchrun and exec."""

from xml.etree import ElementTree

from harness import Case


class JUnit(Case):
    def cases(self, command, *arguments, status):
        """Each one's element and message, after a look at the totals."""
        self.ranksim(command, "--junit=out.xml", *arguments, status=status)
        (suite,) = ElementTree.parse(self.folder / "out.xml").getroot()
        found = [(case[0].tag, case[0].get("message")) for case in suite]
        tags = [tag for tag, _ in found]
        totals = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
        self.assertEqual(totals, [len(tags), *map(tags.count, ("failure", "error", "skipped"))])
        return found

    def test_a_run_is_a_case_with_its_finding(self):
        for body, status, case in [
            ("dist.barrier()", 0, ("system-out", None)),
            ("rank and dist.barrier()", 1, ("failure", "hang: no rank can go on")),
            ("raise OSError('<&\\x01\\uffff')", 1, ("failure", "check: ranks 0-1: OSError: <&??")),
        ]:
            with self.subTest(body):
                found = self.cases("torchrun", "--ranks=2", self.script(body), status=status)
                self.assertEqual(found, [case])

    def test_what_has_no_run_is_a_case_too(self):
        ((tag, message),) = self.cases("torchrun", self.script("torch.ones(1).cuda()"), status=2)
        self.assertEqual(tag, "error")
        self.assertIn("--device cuda", message)
        failed = ("failure", "FAIL: false ended with status 1")
        self.assertEqual(self.cases("exec", "false", status=1), [failed])
        self.assertEqual(self.cases("exec", "true", status=0)[0][0], "skipped")

    def test_it_writes_over_neither_the_script_nor_the_database(self):
        job = self.script("pass")
        for path in (job, "runs.db", "absent/out.xml"):
            self.assert_refused(self.simulate("--junit", path, job, status=2), path)
