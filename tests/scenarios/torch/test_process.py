"""A rank behaves like a process of its own."""

import signal

from harness import PROGRAM, SCRIPTS, Case


class Process(Case):
    def test_globals_are_private_to_each_rank(self):
        self.write(
            "mine/state.py",
            """
            import os, torch.distributed as dist
            dist.barrier()  # the other ranks must be able to import this meanwhile
            RANK = int(os.environ["LOCAL_RANK"])
            class Note: pass
            """,
        )
        self.write("lib/site-packages/counter.py", "seen = []")
        job = self.script("""
            import atexit, builtins, logging, random, signal, numpy, counter
            from mine import state
            counter.seen.append(rank)
            os.environ["MINE"] = str(rank)
            os.makedirs(f"folder{rank}")
            os.chdir(f"folder{rank}")
            sys.argv.append(str(rank))
            torch.set_default_dtype([torch.float32, torch.float64][rank % 2])
            logging.basicConfig(level=logging.INFO, stream=sys.stdout, format=f"{rank} %(message)s")
            signal.signal(signal.SIGTERM, print)
            atexit.register(print, "at exit", rank)
            unseeded = [None] * ranks
            dist.all_gather_object(unseeded, (torch.rand(1).item(), state.Note()))
            assert len({x for x, _ in unseeded}) == ranks
            assert all(type(note) is state.Note for _, note in unseeded)

            def draws(between):
                torch.manual_seed(rank), random.seed(rank), numpy.random.seed(rank)
                between()
                return torch.rand(1).item(), random.random(), numpy.random.rand()

            assert draws(dist.barrier) == draws(lambda: None)
            import mine.state
            assert mine.state.RANK == rank and counter.seen == [rank]
            assert os.environ["MINE"] == str(rank) == os.popen("echo $RANK").read().strip()
            assert os.getcwd().endswith(f"folder{rank}")
            assert sys.argv[1:] == ["--ranks", "a b", "-m", str(rank)]
            assert torch.ones(1).dtype == [torch.float32, torch.float64][rank % 2]
            logging.info("logged")
            never_closed = open("log", "w")
            never_closed.write(str(rank))
            os.system("echo from a child $RANK")
            builtins.print = None
            dist.barrier()
            sys.exit(0)
        """)
        result = self.simulate(
            *("--ranks=3", "--shuffle=2", "--private=counter", "--print-ranks=2"),
            *(job, "--ranks", "a b", "-m"),
            PYTHONPATH=str(self.folder / "lib/site-packages"),
        )
        self.assertEqual(result.stdout, "2 logged\nfrom a child 2\nat exit 2\n")
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("pass",)])
        self.assertEqual([(self.folder / f"folder{i}/log").read_text() for i in range(3)], [*"012"])

    def test_a_module_runs_with_data_loader_workers_and_checkpoints(self):
        self.script("""
            import torch.distributed.checkpoint as checkpoint
            from torch.distributed.fsdp import fully_shard
            from torch.utils.data import DataLoader, DistributedSampler
            data = list(range(4))
            sampler = DistributedSampler(data, shuffle=False)
            print([int(x) for x in DataLoader(data, sampler=sampler, num_workers=1)])
            saved, loaded = (fully_shard(torch.nn.Linear(3, 3)) for _ in range(2))
            checkpoint.save(saved.state_dict(), checkpoint_id="saved")
            checkpoint.load(loaded.state_dict(), checkpoint_id="saved")
            assert torch.equal(saved.weight.full_tensor(), loaded.weight.full_tensor())
        """)
        self.assertEqual(self.simulate("--ranks=2", "-m", "job").stdout, "[0, 2]\n")

    def test_a_group_that_a_shared_library_keeps_is_refused(self):
        self.write("site-packages/eager.py", "import torch\nGROUP = torch.distributed.group.WORLD")
        job = self.script("import eager\ndist.barrier(eager.GROUP)")
        self.assert_refused(self.simulate(job, status=2, PYTHONPATH="site-packages"), "--private")

    def test_an_exit_status_fails_the_run_with_the_ranks_last_words(self):
        job = self.script("""
            if rank == 1:
                print("no data", file=sys.stderr)
                os._exit(5)
            dist.barrier()
        """)
        (finding,) = self.summary(job, status=1)["findings"]
        self.assertEqual(finding["message"], "rank 1: job.py:6: exit(5)\n  no data")

    def test_64_ranks_fit_in_a_gibibyte(self):
        job = self.write(
            "measured.py",
            f"""
            import resource
            exec(open({str(SCRIPTS / "ddp.py")!r}).read())
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
            """,
        )
        peak_kib = int(self.simulate("--ranks=64", job).stdout.splitlines()[-1])
        self.assertLess(peak_kib, 1 << 20)

    def test_ctrl_c_stops_ranks_that_communicate_and_ranks_that_do_not(self):
        for loop in ("dist.barrier()", "torch.ones(9).sum()"):
            job = self.script(f"print('started', flush=True)\nwhile True: {loop}")
            process = self.start(PROGRAM, "torchrun", job)
            self.assertEqual(process.stdout.readline(), "started\n")
            process.send_signal(signal.SIGINT)
            self.assertNotIn("Traceback", self.finish(process, 130).stderr)
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("interrupted",)] * 2)
