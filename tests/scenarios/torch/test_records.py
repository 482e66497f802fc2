"""record, watch and --reference."""

from harness import SCRIPTS, Case

TRAINING = """
model = torch.nn.Linear(1, 1)
torch.nn.init.ones_(model.weight), torch.nn.init.ones_(model.bias)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
ranksim.watch(model, optimizer)
"""


class Records(Case):
    def scalars(self, name):
        return self.query(f"SELECT step, value FROM scalars WHERE name = '{name}' ORDER BY step")

    def test_right_training_agrees_with_one_rank(self):
        styles = ["ddp", "fsdp", "tp", "fsdp-tp", "pipeline"]
        self.summary("--reference", SCRIPTS / "train.py", *styles, "--steps=2")
        for style in styles:
            ((compared, worst),) = self.query(
                "SELECT count(DISTINCT tensor), max(rel_l2) FROM errors"
                f" WHERE tensor LIKE '{style}/%'"
            )
            self.assertEqual(compared, 32, style)  # 16 parameters and their gradients
            self.assertLess(worst, 1e-13, style)

    def test_the_reference_names_the_first_wrong_tensor(self):
        job = ["--ranks=2", "--reference", SCRIPTS / "mistakes.py", "gradient_summed"]
        (finding,) = self.summary(*job, status=1)["findings"]
        self.assertEqual(
            (finding["class"], finding["step"], finding["tensor"]),
            ("wrong", 1, "summed/0.weight.grad"),
        )
        self.assertEqual(self.summary(*job, "--fixed")["findings"], [])

    def test_a_reference_with_nothing_to_compare_fails(self):
        summary = self.summary("--reference", self.script("dist.barrier()"), status=1)
        self.assertEqual(summary["finding"], "empty")

    def test_placements_say_where_shards_belong(self):
        job = self.script("""
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
            from torch.distributed.tensor import distribute_tensor
            from torch.distributed.tensor.placement_types import _StridedShard
            mesh = init_device_mesh("cpu", (2, 3) if ranks > 1 else (1, 1))
            whole = torch.arange(26.0).view(13, 2)
            for i, placements in enumerate([
                [Shard(0), Shard(0)], [Shard(0), Shard(1)], [Replicate(), Shard(1)],
                [_StridedShard(0, split_factor=3), Shard(0)],
                [_StridedShard(0, split_factor=2), Replicate()],
            ]):
                shard = distribute_tensor(whole, mesh, placements, src_data_rank=None)
                ranksim.record(f"x{i}", shard)
            terms = [Partial(), Partial()]
            ranksim.record("terms", DTensor.from_local(whole * 6 / ranks, mesh, terms))
            ranksim.record("total", distribute_tensor(whole, mesh, [Replicate(), Shard(0)]).sum())
        """)
        self.summary("--ranks=6", "--reference", job)
        self.assertEqual(self.query("SELECT count(*), max(max_abs) FROM errors"), [(7, 0)])

    def test_scalars_are_reduced_over_the_ranks_that_record_them(self):
        job = self.script("""
            for step in (1, 2):
                ranksim.record("mean", torch.tensor(10.0 * step + rank))
                ranksim.record("sum", rank, reduce="sum")
                if rank >= 2:
                    ranksim.record("some", rank / 3)
            ranksim.record("copies", rank, reduce="none")
        """)
        (finding,) = self.summary(job, status=1)["findings"]
        self.assertEqual((finding["class"], finding["tensor"]), ("drift", "copies"))
        self.assertEqual(self.scalars("mean"), [(1, 11.5), (2, 21.5)])
        self.assertEqual(self.scalars("sum"), [(1, 6), (2, 6)])
        self.assertEqual(self.scalars("some")[0], (1, (2 / 3 + 1) / 2))

    def test_two_optimizers_can_share_a_model(self):
        job = self.script("""
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            optimizers = [torch.optim.SGD([p], lr=0.1) for p in model.parameters()]
            for optimizer in optimizers:
                ranksim.watch(model, optimizer)
            for _ in range(2):
                loss = model(torch.ones(2)).sum()
                loss.backward()
                for optimizer in optimizers:
                    optimizer.step()
                ranksim.record("loss", loss.item())
        """)
        self.assertEqual(self.summary("--ranks=2", "--reference", job)["steps"], 2)

    def test_records_on_either_side_of_the_update_land_in_its_step(self):
        loop = """
for step in (1, 2, 3):
    for micro_batch in (0, 1):
        model(torch.ones(1)).sum().backward()
        ranksim.record("loss", step + micro_batch)
    if step == 2:
        ranksim.record("rare", step)
    optimizer.step()
    ranksim.record("after", step)
"""
        job = self.script(TRAINING + loop)
        self.assertEqual(self.summary("--tag=a", "--check-every=0", job)["steps"], 3)
        self.assertEqual(self.scalars("loss"), [(1, 1.5), (2, 2.5), (3, 3.5)])
        self.assertEqual(self.scalars("rare"), [(2, 2)])
        self.assertEqual(self.scalars("after"), [(1, 1), (2, 2), (3, 3)])
        self.assertEqual(self.query("SELECT step FROM tensors WHERE tensor = 'bias.grad'"), [(3,)])

        self.simulate("--tag=b", "--check-every=0", "--shuffle=3", job)
        self.assertIn("job.py", self.ranksim("show", "a").stdout)
        self.ranksim("compare", "a", "b")
        self.ranksim("report", "a", "b", "-o", "report.html")
        self.assertIn("job.py", (self.folder / "report.html").read_text())
