"""A rank behaves like a process of its own."""

import gzip
import lzma
import zipfile

from harness import Case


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

    def test_changes_to_torch_stay_in_their_rank(self):
        job = self.script("""
            forward = torch.nn.Identity.forward
            torch.nn.Identity.forward = lambda self, x: 2 * forward(self, x)
            torch.use_deterministic_algorithms(rank == 0)

            @torch.library.custom_op("mine::rank", mutates_args=())
            def add_rank(x: torch.Tensor) -> torch.Tensor:
                return x + rank

            with torch.profiler.profile() as profile:
                dist.all_reduce(torch.ones(2) + 1)
            assert {"aten::add", "gloo:all_reduce"} <= {event.name for event in profile.events()}
            assert torch.nn.Identity()(torch.ones(())) == 2
            assert torch.are_deterministic_algorithms_enabled() == (rank == 0)
            assert add_rank(torch.zeros(1)) == rank
        """)
        self.simulate("--ranks=3", job)

    def test_threads_are_joined_and_may_save_in_the_background(self):
        job = self.script("""
            import threading, time
            import torch.distributed.checkpoint as checkpoint
            own = {f"of{rank}": torch.full([2], rank)}
            group = dist.new_group()
            saving = checkpoint.async_save(own, checkpoint_id="saved", process_group=group)
            for step in range(20):
                if step == 5 * rank:
                    saving.result()
                dist.all_reduce(torch.ones(1))
            both = {"of0": torch.full([2], 9), "of1": torch.full([2], 9)}
            checkpoint.load(both, checkpoint_id="saved")
            assert both["of0"].tolist() + both["of1"].tolist() == [0, 0, 1, 1]
            threading.Timer(0.2, lambda: open(f"late{rank}", "w").close()).start()
        """)
        self.simulate("--ranks=2", "--strict", job)
        self.assertEqual(len(list(self.folder.glob("late*"))), 2)

    def test_an_archive_that_is_left_open_is_complete(self):
        job = self.script("""
            import gzip, lzma, zipfile
            logs = [gzip.open(f"{rank}.gz", "wt"), lzma.open(f"{rank}.xz", "wt")]
            for log in logs:
                log.write("a")
            logs.append(zipfile.ZipFile(f"{rank}.zip", "w"))
            logs[-1].writestr("entry", "a")
        """)
        self.simulate("--ranks=2", job)
        self.assertEqual(gzip.decompress((self.folder / "1.gz").read_bytes()), b"a")
        self.assertEqual(lzma.decompress((self.folder / "1.xz").read_bytes()), b"a")
        self.assertEqual(zipfile.Path(self.folder / "1.zip", "entry").read_text(), "a")

    def test_a_global_is_finalized(self):
        job = self.script("""
            class Log:
                def __del__(self):
                    print("closed on", rank)
            log = Log()
        """)
        self.assertEqual(self.simulate("--ranks=2", job).stdout, "closed on 0\n")

    def test_a_rank_that_waits_for_a_file_lets_the_others_run(self):
        job = self.script("""
            import time
            optimizer = torch.optim.SGD([torch.ones(1)])
            for step in range(3):
                while rank == 0 and not os.path.exists("ready"):
                    time.sleep(0.001)
                optimizer.step()
            open("ready", "w").close()
        """)
        self.simulate("--ranks=2", "--jobs=1", job)

    def test_output_is_the_same_under_every_schedule(self):
        job = self.script("""
            import random, time
            def say(*words):
                for word in words:
                    time.sleep(random.SystemRandom().random() / 100)
                    print(word, end=" ")
                print()
            say("begins", rank)
            token = torch.zeros(1)
            if rank < ranks - 1:
                dist.recv(token, rank + 1)
            say("has", rank)
            if rank:
                dist.send(token, rank - 1)
            dist.barrier()
            say("ticket", rank, dist.group.WORLD.get_group_store().add("tickets", 1))
            print("no line break", end="")
        """)
        first, *others = [
            self.simulate("--ranks=3", "--print-ranks=all", *schedule, job).stdout
            for schedule in (["--jobs=1"], ["--jobs=3"], ["--jobs=2", "--shuffle=5"])
        ]
        self.assertEqual(others, [first] * 2)
        passed_on = [line.strip() for line in first.splitlines() if line.startswith("has")]
        self.assertEqual(passed_on, ["has 2", "has 1", "has 0"])
        self.assertIn("ticket 2 3 \nno line break\n", first)

    def test_max_steps_ends_a_pipeline_cleanly(self):
        job = self.script("""
            layer = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD(layer.parameters())
            x = torch.ones(1)
            try:
                while True:
                    if rank:
                        dist.recv(x, rank - 1)
                    y = layer(x)
                    if rank < ranks - 1:
                        dist.send(y.detach(), rank + 1)
                    y.backward()
                    optimizer.step()
                    print("stepped")
            finally:
                dist.barrier()
        """)
        result = self.simulate("--ranks=3", "--max-steps=4", "--strict", "--print-ranks=2", job)
        self.assertEqual(result.stdout, "stepped\n" * 4)
        self.assertEqual(self.query("SELECT verdict, steps FROM runs"), [("pass", 4)])
