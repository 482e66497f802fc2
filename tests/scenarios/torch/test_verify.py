"""--verify on scripts that train."""

import struct
import sys

from harness import ROOT, SCRIPTS
from verify_harness import VerifyCase, job


class Verdicts(VerifyCase):
    def test_a_pass_says_what_was_changed_and_is_stored(self):
        said = self.assert_passes(
            self.script(job("net[1] = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(6))"))
        )
        self.assertIn("in f64, without batch statistics or dropout", said)
        self.assertIn("18 gradients, 18 updates", said)
        self.assertEqual(self.query("SELECT verdict, steps FROM runs"), [("pass", 3)])

    def test_the_readme_example_is_named_with_its_factor_and_line(self):
        example = ROOT / "scenarios/examples/contrastive.py"
        said = self.assert_fails("wrong", example)
        self.assertIn("it is 1/2 times the reference", said)
        self.assertIn("made at contrastive.py:24", said)
        fixed = example.read_text().replace("loss.backward()", "(loss * ranks).backward()")
        self.assert_passes(self.write("fixed.py", fixed))

    def test_a_factor_is_seen_behind_clipping_and_can_be_accepted(self):
        clip = "nn.utils.clip_grad_norm_(net.parameters(), 1e-3)"
        script = self.script(job(loss="model(x).square().sum()", before_update=clip))
        self.assertIn("--accept factor", self.assert_fails("wrong", script))
        self.assertIn("0.5 times", self.assert_passes("--accept", " Factor,", script))

    def test_a_wrong_norm_is_seen_though_the_script_never_clips(self):
        clip = "nn.utils.clip_grad_norm_(net.parameters(), 1e3 * ranks)"
        self.assertIn("step 3", self.assert_fails("wrong", self.script(job(before_update=clip))))

    def test_a_guard_against_large_gradients_is_not_set_off(self):
        is_calm = "nn.utils.clip_grad_norm_(net.parameters(), 1) < 100"
        for update in (f"if {is_calm}: optimizer.step()", f"assert {is_calm}; optimizer.step()"):
            said = self.assert_passes(self.script(job(update=update)))
            self.assertRegex(said, r"(?s)in f64.*no clipping was forced on.*steps 1-3")

    def test_a_mean_of_means_depends_on_the_split(self):
        script = self.script(job(loss="model(x)[x[:, 0] > -0.5].square().mean()"))
        self.assertIn("--accept split", self.assert_fails("split", script))
        said = self.verify("--accept=split", script)
        self.assertNotIn("equivalent", said)
        self.assertIn("no gradient or update was compared", said)

    def test_labels_that_the_ranks_compute_are_not_replayed(self):
        centred = "F.mse_loss(model(x), x[:, :2] - {}[:, :2].mean(0))"
        self.assert_passes(self.script(job(loss=centred.format("data[0]"))))
        self.assert_fails("split", self.script(job(loss=centred.format("x"))))

    def test_labels_with_noise(self):
        setup = "import random; random.seed(rank)"
        labels = "x[:, :2] + random.random()"
        self.assert_passes(self.script(job(setup, loss=f"F.mse_loss(model(x), {labels})")))
        drawn = job("torch.manual_seed(rank)", loss="F.mse_loss(model(x), torch.randn(len(x), 2))")
        self.assert_passes(self.script(drawn))
        unseen = self.script(job(setup, loss=f"(model(x) - {labels}).square().mean()"))
        self.assertIn("from Python or NumPy", self.assert_fails("undecided", unseen))

    def test_labels_with_noise_from_a_generator_of_the_scripts_own(self):
        for maker in ("numpy.random.default_rng", "random.Random"):
            setup = f"import numpy, random; own = {maker}(rank)"
            loss = "F.mse_loss(model(x), x[:, :2] + own.random())"
            self.assert_passes(self.script(job(setup, loss=loss)))

    def test_an_evaluation_that_only_rank_0_loads(self):
        setup = """
        with torch.no_grad():
            for x in torch.utils.data.DataLoader(data[0], 3) if rank == 0 else ():
                net(x)
        data = torch.utils.data.DataLoader(data.view(-1, 4)[rank::ranks], 2)
        """
        self.assert_passes(self.script(job(setup).replace(".chunk(ranks)[rank]", "")))

    def test_a_reduction_of_a_copy_is_not_hidden_by_the_lift(self):
        body = job(
            "net.bfloat16()",
            loss="net(x.bfloat16()).square().mean() / ranks",
            before_update="for p in net.parameters(): dist.all_reduce(p.grad.float())",
        )
        self.assert_fails("drift", self.script(body))
        self.assert_passes(self.script(body.replace(".float()", "")))

    def test_replicas_that_part_only_under_dropout(self):
        body = job("net[1] = nn.Dropout(); torch.manual_seed(rank)", loss="net(data[0]).sum()")
        undeclared = body.replace("nn.parallel.DistributedDataParallel(net)", "net")
        self.assertIn("as written", self.assert_fails("drift", self.script(undeclared)))

    def test_an_update_with_a_closure_after_accumulation(self):
        closure = "optimizer.step(lambda: model(2 * x).square().mean().backward())"
        body = job(loss="net(x).square().mean()", update=closure)
        self.assertIn("steps 1-3: 12 gradients", self.assert_passes(self.script(body)))

    def test_weights_from_a_mapped_file_are_lifted(self):
        (self.folder / "bias").write_bytes(struct.pack("6f", *range(6)))
        setup = """
        mapped = torch.UntypedStorage.from_file("bias", False, 24)
        net[0].bias.data.copy_(torch.asarray(mapped, dtype=torch.uint8).view(torch.float32) / 9)
        """
        self.assertIn("Judged in f64", self.assert_passes(self.script(job(setup))))

    def test_a_loss_that_is_freed_before_its_backward(self):
        body = job().replace(
            "loss.backward()", "loss.data = torch.tensor(os.getpid() / 7); (1 * loss).backward()"
        )
        self.assertIn("Judged in f64", self.assert_passes(self.script(body)))

    def test_a_replaced_layer_is_not_taken_for_a_model(self):
        setup = """
        old = nn.Linear(4, 6)
        net = nn.Sequential(old if ranks == 1 else nn.Linear(4, 6), nn.Linear(6, 2))
        net[0].weight, net[0].bias = old.weight, old.bias
        """
        self.assert_passes(self.script(job(setup)))

    def test_a_module_whose_attribute_hides_a_method(self):
        self.assert_passes(self.script(job("net[1].buffers = []")))

    def test_a_script_that_raises_is_not_called_wrong(self):
        said = self.verify(self.script("import absent"), status=1)
        self.assertRegex(said, r"(?s)FAIL  job.py\n.*ModuleNotFoundError")

    def test_the_gradient_check_finds_a_backward_that_one_rank_shares(self):
        setup = "net[0].weight.register_hook(lambda gradient: gradient.flip(0))"
        script = self.script(job(setup))
        self.assertIn("does not belong", self.assert_fails("gradcheck", "--gradcheck", script))
        self.assert_passes("--gradcheck", self.script(job()))


class BesideTheModel(VerifyCase):
    AVERAGE = "for e, p in zip({}.parameters(), net[0].parameters()): e.data.lerp_(p.data, {})"

    def averaged(self, name, share, keepers="True"):
        setup = f"net[0].reset_parameters() if ranks > 1 else 0; {name} = nn.Linear(4, 6)"
        setup += f"; {name}.requires_grad_(False).load_state_dict(net[0].state_dict())"
        update = f"optimizer.step()\n    if {keepers}:\n        {self.AVERAGE.format(name, share)}"
        trained = "[p for p in model.parameters() if p.requires_grad]"
        return self.script(job(setup, update=update).replace("model.parameters()", trained))

    def test_an_average_of_the_weights(self):
        self.assertIn("6 other values", self.assert_passes(self.averaged("ema", 0.1, "rank == 0")))
        script = self.averaged("ema", "0.1 * ranks")
        self.assertIn("untrained0.weight is the first", self.assert_fails("wrong", script))
        self.assert_passes("--accept=drift:untrained0", script)

    def test_an_average_inside_the_model(self):
        self.assert_passes(self.averaged("net[2].ema", 0.1))
        self.assert_fails("wrong", self.averaged("net[2].ema", "0.1 * ranks"))

    def test_a_trained_tensor_that_is_in_no_module(self):
        def probed(divisor):
            body = job(
                "probe = torch.zeros((), requires_grad=True)",
                loss="model(x).square().mean() + (probe - x).square().mean()",
                before_update=f"dist.all_reduce(probe.grad); probe.grad /= {divisor}",
            )
            return self.script(body.replace("model.parameters()", "[*model.parameters(), probe]"))

        self.assertIn("15 gradients", self.assert_passes(probed("ranks")))
        self.assertIn("optimizer.tensor0.grad is the first", self.assert_fails("wrong", probed(1)))

    def test_a_counter(self):
        setup = "net.register_buffer('seen', torch.tensor(0))"
        self.assert_passes(self.script(job(setup, before_update="net.seen += len(x) * ranks")))
        self.assert_fails("wrong", self.script(job(setup, before_update="net.seen += len(x)")))

    def test_a_buffer_that_is_split_by_hand_is_named(self):
        body = job("net.register_buffer('peak', torch.zeros(4 // ranks))", update="net.peak += 1")
        said = self.assert_passes(self.script(body + "    optimizer.step()"))
        self.assertIn("Not compared, though it changes: peak.", said)


class Shards(VerifyCase):
    def check(self, way, **bugs):
        self.assert_passes(SCRIPTS / "by_hand.py", way)
        for bug, (kind, text) in bugs.items():
            with self.subTest(bug):
                self.assertIn(text, self.assert_fails(kind, SCRIPTS / "by_hand.py", way, bug))

    def test_fused_layers_and_a_padded_vocabulary(self):
        self.check(
            "tensor", forward=("drift", "whatever the layout"), backward=("wrong", "layers.2")
        )

    def test_uneven_stages_that_count_their_layers_from_0(self):
        self.check("uneven", halved=("wrong", "layers.0.down.weight.grad"))

    def test_virtual_stages(self):
        self.check("interleaved")

    def test_flat_master_copies(self):
        self.check("zero", summed=("wrong", "2 times"))


class LateGathers(VerifyCase):
    """Weights that get their update only when their layer next runs."""

    JOB = """
        torch.manual_seed(0)
        net = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(2)))
        weights, works = [layer.weight for layer in net], []
        shards = [weight.data.chunk(ranks) for weight in weights]
        masters = [own[rank].clone() for own in shards]
        optimizer = torch.optim.SGD({held}, 0.1)
        def gather(i, **how):
            return dist.all_gather(list(shards[i]), masters[i], **how)
        for i, layer in enumerate(net):
            @layer.register_forward_pre_hook
            def before_layer(*_, i=i):
                {before_layer}
        for x in torch.randn({steps}, 8, 4):
            net.zero_grad()
            (net(x.chunk(ranks)[rank]).square().mean() / ranks).backward()
            for weight, master in zip(weights, masters):
                dist.all_reduce(weight.grad)
                master.grad = weight.grad.chunk(ranks)[rank]
            optimizer.step()
            {after}
    """
    OWN_SHARDS = "for own, master in zip(shards, masters): own[rank].copy_(master)"

    def job(self, steps, held="masters", before_layer="gather(i)", after=OWN_SHARDS):
        parts = {"steps": steps, "held": held, "before_layer": before_layer, "after": after}
        return self.script(self.JOB.format(**parts))

    def test_a_last_update_that_is_never_gathered_is_left_out(self):
        self.assertIn("steps 1-2: 4 gradients, 4 updates", self.assert_passes(self.job(3)))

    def test_gathers_that_are_in_flight_when_a_step_begins(self):
        post = "works += [gather(i, async_op=True) for i in (1, 0)]"
        script = self.job(6, before_layer="works and works.pop().wait()", after=post)
        self.assertRegex(self.assert_passes(script), r"(?s)in f64.*8 gradients, 8 updates")

    def test_whole_weights_that_come_from_their_owners(self):
        owned = {"held": "weights[rank::ranks]", "after": ""}
        self.assert_passes(
            self.job(6, before_layer="dist.broadcast(weights[i].data, i % ranks)", **owned)
        )
        self.assert_fails("drift", self.job(2, before_layer="pass", **owned))

    def test_one_update_cannot_show_whether_it_would_be_gathered(self):
        self.assertIn("may be gathered", self.assert_fails("undecided", self.job(1)))
        self.assertIn("reaches the weights", self.assert_fails("undecided", self.job(1, after="")))


class Limits(VerifyCase):
    def test_a_script_that_cannot_be_lifted_is_judged_in_its_own_dtype(self):
        setup = (
            "stored = bytearray(data.numpy().astype('f4').tobytes())\n"
            "data = torch.frombuffer(stored, dtype=torch.uint8).view(torch.float32).view(3, 8, 4)"
        )
        said = self.assert_passes(self.script(job(setup)))
        self.assertIn("Judged in f32", said)
        self.assert_fails("wrong", self.script(job(setup, loss="model(x).sum()")))

    def test_a_dtype_may_be_asserted(self):
        said = self.assert_passes(self.script(job("assert data.dtype == torch.float32")))
        self.assertIn("Judged in f64", said)

    def test_a_fixed_world_size_needs_reference_args(self):
        script = self.script(job("assert ranks == int(sys.argv[1]), 'too few'"))
        said = self.assert_fails("undecided", script, 2)
        self.assertRegex(said, r"(?s)too few.*--reference-args")
        self.assert_passes("--reference-args", "'1'", script, 2)

    def test_a_script_that_never_updates_or_is_too_large(self):
        said = self.assert_fails("undecided", self.script(job(update="pass")))
        self.assertIn("never calls a module and then updates", said)
        setup = "net.large = nn.ParameterDict({'w': torch.empty(1).expand(10**8)})"
        body = job(setup).replace("nn.parallel.DistributedDataParallel(net)", "net")
        self.assertIn("lower its width", self.assert_fails("undecided", self.script(body)))

    def test_a_weight_that_is_used_before_any_module_is_called(self):
        setup = """
        net.shift = nn.Parameter(torch.full([4], {}))
        data = torch.utils.data.DataLoader(data.view(-1, 4)[rank::ranks], 2)
        """
        reduce = "for p in net.parameters(): dist.all_reduce(p.grad)"
        body = job(setup, loss="net(x + net.shift).square().mean() / ranks", before_update=reduce)
        body = body.replace("nn.parallel.DistributedDataParallel(net)", "net")
        body = body.replace(".chunk(ranks)[rank]", "")
        self.assert_passes(self.script(body.format(1.0)))
        said = self.assert_fails("undecided", self.script(body.format("1 / ranks")))
        self.assertIn("before it calls a module", said)

    def test_noise_that_cannot_be_replayed_is_no_verdict(self):
        setup = "net[1] = nn.RReLU(); torch.manual_seed(rank)"
        self.assertIn("cannot be replayed", self.assert_fails("undecided", self.script(job(setup))))

    def test_a_teacher_that_follows_the_ranks_seed_is_no_verdict(self):
        setup = "torch.manual_seed(ranks); teacher = nn.Linear(4, 2).requires_grad_(False)"
        body = job(setup, loss="(model(x) - teacher(x)).square().mean()")
        self.assertIn("frozen model", self.assert_fails("undecided", self.script(body)))

    def test_every_run_starts_from_the_same_files_and_leaves_them(self):
        self.folder /= ".cache/project"  # as a build tool's sandbox is; other caches are not undone
        self.write("kept.txt", "once")
        self.write("gone/inner.txt", "inner")
        setup = """
        import shutil
        if rank == 0:
            assert open("kept.txt").read() == "once" and not os.path.exists("made")
            open("kept.txt", "a").write(" more")
            shutil.rmtree("gone")
            os.makedirs("made/deep")
            torch.save(net.state_dict(), "made/deep/net.pt")
        """
        self.assert_passes(self.script(job(setup)))
        files = {str(p.relative_to(self.folder)): p for p in self.folder.rglob("*.*")}
        self.assertEqual(files.keys(), {"job.py", "runs.db", "kept.txt", "gone/inner.txt"})
        self.assertEqual(files["kept.txt"].read_text(), "once")

    def test_a_folder_that_is_only_opened_or_tried_is_left_alone(self):
        self.write("full/kept.txt", "")
        before = (self.folder / "full/kept.txt").stat().st_ino
        setup = """
        import tempfile
        tempfile.NamedTemporaryFile(dir="full").close()
        os.makedirs(f"full/{rank}/empty")
        os.removedirs(f"full/{rank}/empty")
        """
        self.assert_passes(self.script(job(setup)))
        self.assertEqual([p.stat().st_ino for p in (self.folder / "full").iterdir()], [before])

    def test_bad_options(self):
        for options, cause in [
            (["--gradcheck"], "needs --verify"),
            (["--verify", "--reference"], "cannot go with"),
            (["--verify", "--accept=factr"], 'not "factr"'),
            (["--verify", "--reference-args='"], "quotation"),
        ]:
            self.assert_refused(self.simulate(*options, self.script(""), status=2), cause)


class UnderExec(VerifyCase):
    def test_spawned_workers(self):
        body = "\n".join("    " + line for line in job(loss="model(x).sum()").splitlines())
        script = self.write(
            "spawner.py",
            "import sys, torch, torch.distributed as dist\n"
            "def work(rank, ranks):\n"
            "    dist.init_process_group('gloo', 'tcp://localhost:1', None, ranks, rank)\n"
            f"{body}\n"
            "torch.multiprocessing.start_processes(\n"
            "    work, (int(sys.argv[1]),), int(sys.argv[1]), start_method='fork')\n",
        )
        command = ["--reference-args=1", "--", sys.executable, script, 2]
        said = self.ranksim("exec", "--verify", *command, status=1).stderr
        self.assertIn("it is 1/2 times the reference", said)
