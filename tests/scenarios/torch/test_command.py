"""Bad input gets one line and exit status 2, and an installed copy finds its parts."""

import shutil
from pathlib import Path

from harness import PROGRAM, Case


class Command(Case):
    def test_bad_options_and_scripts_are_refused(self):
        job, broken = self.script("pass"), self.write("broken.py", "def f(:")
        for arguments, text in [
            ([], "an argument is missing"),
            (["absent.py"], "cannot read absent.py"),
            (["."], "cannot read ."),
            ([broken], "broken.py is not valid Python"),
            (["--ranks=0", job], "--ranks needs"),
            (["--ranks=2", "--nproc-per-node=3", job], "disagree"),
            (["--nnodes=0", job], "--nnodes needs"),
            (["--nnodes=2", "--ranks=3", job], "equally among 2 nodes"),
            (["--nproc-per-node=many", job], "--nproc-per-node needs"),
            (["--tee=4", job], "--tee needs 0 to 3"),
            (["--no-python", "-m", job], "cannot go with --module"),
            (["--print-ranks=4", job], "from 0 to 3"),
            (["--db", job, job], "job.py"),
            (["--module", "absent"], "No module named absent"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(self.simulate(*arguments, status=2), text)

    def test_a_missing_python_or_torch_is_named(self):
        job = self.script("pass")
        self.assert_refused(
            self.simulate(job, status=2, PATH=str(self.folder)), "needs python3 on PATH"
        )
        for torch, text in [
            ("raise ModuleNotFoundError(\"No module named 'torch'\")", "cannot import"),
            ("__version__ = '2.1.3'", "has 2.1.3"),
        ]:
            self.write("other/torch.py", torch)
            result = self.simulate(job, status=2, PYTHONPATH="other", PYTHONDONTWRITEBYTECODE="1")
            self.assert_refused(result, text)
        self.assertFalse((self.folder / "runs.db").exists())

    def test_what_is_not_supported_is_refused_with_its_line(self):
        for line, text in [
            ("torch.ones(1).cuda()", "the script needs CUDA; add --device cuda"),
            ("dist.broadcast(torch.ones(1).to_sparse(), 0)", "broadcast of a sparse"),
            ("try: dist.rpc.init_rpc('a')\nexcept BaseException: pass", "torch.distributed.rpc"),
            ("dist.group.WORLD._get_backend('cpu').lure()", "Group.lure is not supported"),
            ("dist.TCPStore('far', 1).queue_push('a', 'b')", "a store's queues are not supported"),
            ("ranksim.record('x', 'text')", "record needs a name and a tensor"),
        ]:
            with self.subTest(line):
                result = self.simulate(self.script(line), status=2)
                self.assert_refused(result, "job.py:4: " + text)

    def test_a_newer_torch_runs_with_a_warning_if_it_passes_the_self_test(self):
        job = self.script("dist.barrier()")
        newer = "import torch; torch.__version__ = '2.99.0'\n"
        self.write("other/sitecustomize.py", newer)
        self.assertIn("2.99.0 passes its self-test", self.simulate(job, PYTHONPATH="other").stderr)
        deaf = "torch.nn.modules.module.register_module_forward_pre_hook = lambda hook: None"
        self.write("other/sitecustomize.py", newer + deaf)
        self.assert_refused(self.simulate(job, status=2, PYTHONPATH="other"), "a forward pass")

    def test_an_installed_copy_runs_from_any_prefix(self):
        build = Path(PROGRAM).parent
        install = ["meson", "install", "-C", build, "--no-rebuild", "--destdir", self.folder / "a"]
        self.finish(self.start(*install), 0)
        prefix = next((self.folder / "a").rglob("bin/ranksim")).parents[1]
        moved = shutil.move(prefix, self.folder / "moved here")
        job = self.script("print(os.path.realpath(ranksim.__file__))")
        result = self.finish(self.start(moved / "bin/ranksim", "torchrun", job), 0)
        self.assertTrue(result.stdout.startswith(str(moved.resolve())), result.stdout)
