"""torchrun's flags and variables."""

import json
import sys

from harness import Case

SHOW = "import json, os, sys; print(json.dumps(dict(os.environ))); print('error', file=sys.stderr)"


class LaunchLines(Case):
    def variables(self, *options, **environment):
        output = self.simulate(*options, self.write("show.py", SHOW), **environment).stdout
        return [json.loads(line[line.index("{") :]) for line in output.splitlines()]

    def test_a_rank_gets_the_variables_that_torchrun_gives(self):
        options = ["--role=trainer", "--rdzv-id=job", "--max-restarts=2"]
        output = self.real_torchrun(1, *options, self.write("show.py", SHOW))
        real = {k: v for k, v in json.loads(output).items() if self.environment.get(k) != v}
        (ours,) = self.variables("--ranks=1", f"--master-port={real['MASTER_PORT']}", *options)
        for name in real.keys() - {"GLOO_SOCKET_IFNAME", "PYTHONPATH", "TORCHELASTIC_ERROR_FILE"}:
            if name.startswith(
                ("TORCHELASTIC", "ROLE", "GROUP", "LOCAL", "MASTER", "RANK", "WORLD")
            ):
                self.assertEqual(ours.get(name), real[name], name)

    def test_nodes_share_the_ranks_out(self):
        names = "RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"
        for options in (
            ["--nnodes=2", "--nproc_per_node=3"],
            ["--nnodes", "1:2", "--ranks=6", "--nproc-per-node=gpu"],
        ):
            shown = self.variables(*options, "--local-ranks-filter=1")
            self.assertEqual(["".join(v[n] for n in names) for v in shown], ["11032", "41132"])

    def test_flags_may_come_from_the_environment(self):
        (ours,) = self.variables(PET_NPROC_PER_NODE="3", PET_RDZV_ENDPOINT="far.example:123")
        found = ours["WORLD_SIZE"], ours["MASTER_ADDR"], ours["MASTER_PORT"]
        self.assertEqual(found, ("3", "far.example", "123"))

    def test_streams_go_to_logs_and_to_the_console(self):
        logs = ["--log-dir=logs", "--tee=1", "-r", "1:2", "--role=w", "--print-ranks=all"]
        result = self.simulate("--ranks=2", *logs, self.write("show.py", SHOW))
        self.assertEqual([line[:6] for line in result.stdout.splitlines()], ["[w0]:{", "[w1]:{"])
        self.assertEqual(result.stderr.splitlines().count("error"), 1)
        (attempt,) = self.folder.glob("logs/*/attempt_0")
        self.assertEqual(json.loads((attempt / "1/stdout.log").read_text())["RANK"], "1")
        self.assertEqual((attempt / "1/stderr.log").read_text(), "error\n")

    def test_a_program_that_is_not_python_may_start_the_script(self):
        job = self.script("dist.all_reduce(x := torch.ones(())); print(x.item())")
        result = self.simulate("--ranks=2", "--no-python", "env", sys.executable, job)
        self.assertEqual(result.stdout, "2.0\n")
