"""A virtual GPU behaves as a real one, computes what the CPU does, and says what it cannot run."""

import sys

from gpu_harness import GpuCase


class Device(GpuCase):
    def test_it_refuses_what_a_gpu_refuses(self):
        self.passes("""
            for wrong in [
                lambda: torch.ones(2) + gpu(2),
                lambda: gpu(2).sum() * torch.ones(2),
                lambda: gpu(2) + gpu(2).to(1 - rank),
                lambda: torch.cat([torch.ones(2), gpu(2)]),
                lambda: torch.ones(2)[gpu(1).long()],
                lambda: gpu(2).long().index_put_([gpu(2).long()], torch.arange(2)),
                lambda: nn.Linear(2, 2).cuda()(torch.ones(2)),
                lambda: gpu(2).numpy(),
                lambda: gpu(2).pin_memory(),
                lambda: torch.rand(1, device="cuda", generator=torch.Generator()),
                lambda: torch.ones(1, device="cuda:2"),
            ]:
                try:
                    wrong()
                except (RuntimeError, TypeError):
                    continue
                sys.exit(f"line {wrong.__code__.co_firstlineno} did not raise")
            assert (torch.tensor(2.0) * gpu(2)[torch.tensor([0])]).device.index == rank
        """)

    def test_a_gradient_that_autograd_knows_to_be_zero(self):
        self.passes("""
            x = gpu(3).requires_grad_()
            (x.sgn() + 2 * x).sum().backward()
            assert x.grad.tolist() == [2, 2, 2]
        """)

    def test_views_resizes_and_storages_share_memory_as_on_the_host(self):
        self.passes("""
            import copy, io
            def play(device):
                x, out = torch.arange(6.0, device=device), torch.empty(0, device=device)
                alias = torch.empty(0, device=device).set_(x.untyped_storage(), 2, (2,))
                torch.mul(x.view(2, 3).t(), 2, out=out)
                alias.neg_()
                x.resize_(8)[6:] = 7
                x.untyped_storage().resize_(64)
                torch.save([x, alias], file := io.BytesIO())
                loaded = torch.load(io.BytesIO(file.getvalue()))
                loaded[1].add_(1)
                assert all(t.device.type == device for t in [*loaded, out, copy.deepcopy(x)])
                return [t.tolist() for t in (x, alias, out, *loaded)]
            assert play("cuda") == play("cpu")
        """)

    def test_threads_may_share_a_tensor(self):
        self.passes("""
            from concurrent.futures import ThreadPoolExecutor
            x = gpu(64, 64)
            def use(_):
                return all((x @ x).is_cuda and x[1].is_cuda for _ in range(200))
            with ThreadPoolExecutor(3) as pool:
                assert all(pool.map(use, range(3)))
        """)

    def test_generators_autocast_and_the_scaler_are_cudas(self):
        self.passes("""
            def draw():
                return nn.functional.dropout(torch.rand(32, device="cuda")).tolist()
            dist.all_gather_object(unseeded := [None] * 2, draw())
            assert unseeded[0] != unseeded[1]
            torch.manual_seed(1)
            host, state, first = torch.get_rng_state(), cuda.get_rng_state(), draw()
            assert len(state) == 16 and first != draw() and torch.equal(host, torch.get_rng_state())
            cuda.set_rng_state(state)
            assert first == draw()

            weight, scaler = nn.Parameter(gpu(2, 2)), torch.amp.GradScaler()
            with torch.autocast("cuda"):
                y = weight @ weight
                assert (y.dtype, y.softmax(0).dtype) == (torch.half, torch.float)
                loss = y.log_softmax(0)[0, 0] * 1e9
            scaler.scale(loss).backward()
            scaler.step(torch.optim.AdamW([weight], fused=True))
            scaler.update()
            assert scaler.get_scale() == 32768 and weight.sum() == 4
        """)

    def test_our_own_kernels_agree_with_the_cpu_in_f64(self):
        self.passes("""
            import copy
            torch.set_default_dtype(torch.float64)
            torch.manual_seed(0)
            def results(layer, x, weights):
                y = layer(x := x.clone().requires_grad_())
                y = y[0] if isinstance(y, tuple) else y
                (y * weights).sum().backward()
                return [y, x.grad], [p.grad for p in layer.parameters()], list(layer.buffers())
            def check(found, expected):
                torch.testing.assert_close(found, expected, check_device=False, atol=1e-12, rtol=0)

            x, weights = torch.randn(2, 5, 3, 3)
            for layer in nn.LSTM(3, 3, 2), nn.GRU(3, 3), nn.GRU(3, 3, bias=False), nn.RMSNorm(3):
                on_gpu = copy.deepcopy(layer).cuda()
                check(results(on_gpu, x.cuda(), weights.cuda()), results(layer, x, weights))

            plain, rows = nn.BatchNorm1d(3), slice(2) if rank else slice(2, 5)
            nn.init.normal_(plain.weight)
            synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).cuda()
            own, gradients, buffers = results(synced, x[rows].cuda(), weights[rows].cuda())
            whole, *expected = results(plain, x, weights)
            dist.all_reduce_coalesced(gradients)
            check([own, gradients, buffers], [[t[rows] for t in whole], *expected])

            def ctc(device):
                scores = x.detach().to(device).requires_grad_()
                targets = torch.ones(3, 2, dtype=torch.long, device=device)
                nn.functional.ctc_loss(scores.log_softmax(2), targets, [5] * 3, [2] * 3).backward()
                return scores.grad
            check(ctc("cuda"), ctc("cpu"))
        """)

    def test_training_is_compared_with_one_rank_and_its_memory_is_stored(self):
        body = """
            torch.manual_seed(0)
            model = nn.Linear(128, 2, bias=False).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            ranksim.watch(model, optimizer)
            for batch in torch.randn(3, 4, 128, device="cuda"):
                optimizer.zero_grad()
                ranksim.record("loss", loss := model(batch.chunk(ranks)[rank]).square().mean())
                loss.backward()
                dist.all_reduce(model.weight.grad, dist.ReduceOp.{})
                optimizer.step()
            before, spare = cuda.memory_allocated(), gpu(1000)
            assert cuda.memory_allocated() - before == 4096
        """
        self.passes(body.format("AVG"), "--reference")
        rows = self.query("SELECT parameters, gradients, optimizer, total FROM memory")
        self.assertEqual([row[:3] for row in rows], [(1024, 1024, 2048)] * 3)
        self.assertTrue(all(row[3] >= 4096 + 6144 + 4096 for row in rows), rows)
        self.assertIn("2 times the reference", self.finding(body.format("SUM"), "--reference")[1])

    def test_what_cannot_run_gets_one_line(self):
        kernel = "import triton as t\n@t.autotune([t.Config({})], [])\n@t.jit\ndef add(): pass\n"
        for body, options, text in [
            ("cuda.CUDAGraph()", [], "job.py:4: a CUDA graph"),
            ("import transformer_engine.pytorch", [], "--stub transformer_engine"),
            (kernel + "add[1,](gpu(1))", ["--stub=triton"], "job.py:8: the kernel add cannot"),
            (
                "from flash_attn.x import f\nf(gpu(1))",
                ["--stub=flash-attn"],
                "flash_attn.x.f cannot",
            ),
            ("gpu(2).to_sparse()", [], "no sparse"),
            ("torch._cslt_compress(gpu(2))", [], "no kernel for aten::_cslt_compress"),
            ("pass", ["--stub=a b"], "--stub needs"),
        ]:
            with self.subTest(body):
                result = self.simulate("--ranks=1", *options, self.script(body), status=2)
                self.assert_refused(result, text)

    def test_a_missing_compiler_is_named(self):
        result = self.simulate(self.script(""), status=2, CXX="absent", XDG_CACHE_HOME="cache")
        self.assert_refused(result, "needs a C++ compiler")

    def test_a_command_gets_them_too(self):
        job = self.write(
            "job.py",
            """
            import torch, torch.distributed as dist
            def work(rank):
                dist.init_process_group("nccl", "tcp://far.example:1", rank=rank, world_size=3)
                dist.all_reduce(torch.ones(1, device=rank))
            count = torch.cuda.device_count()
            torch.multiprocessing.start_processes(work, nprocs=count, start_method="fork")
        """,
        )
        self.ranksim("exec", "--device=cuda", "--ranks=3", sys.executable, job)
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("pass",)])
