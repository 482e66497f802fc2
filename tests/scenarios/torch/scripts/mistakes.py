"""Mistakes that torchrun reports badly or not at all. Each has a correct twin.

ranksim torchrun --ranks 2 mistakes.py skipped_collective
ranksim torchrun --ranks 2 mistakes.py --fixed skipped_collective
"""

import sys

import ranksim
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
fixed = "--fixed" in sys.argv
errs = rank == 1 and not fixed


def skipped_collective():
    if not errs:
        dist.all_reduce(torch.ones(4))  # skipped


def opposite_order():
    groups = [dist.new_group(), dist.new_group()]
    for group in reversed(groups) if errs else groups:
        dist.barrier(group)  # crossed


def f16_against_bf16():
    dist.all_reduce(torch.ones(4, dtype=torch.float16 if errs else torch.bfloat16))  # dtype


def sum_against_max():
    dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX if errs else dist.ReduceOp.SUM)  # operator


def average(tensor):
    dist.all_reduce(tensor, dist.ReduceOp.AVG)


def swapped_all_reduces():
    loss, accuracy = torch.ones(1), torch.zeros(1)
    if errs:
        average(accuracy)  # swapped
    average(loss)
    if not errs:
        average(accuracy)


def read_before_wait():
    matrix = torch.ones(3, 3, dtype=torch.int64)
    work = dist.all_reduce(matrix[1, 1:], async_op=True)  # posted
    matrix[:, 0] += 1  # other elements are free, even around these
    if not errs:
        work.wait()
    matrix[:, 2].sum()  # early read
    work.wait()


def printed_before_wait():
    work = dist.all_reduce(x := torch.ones(3), async_op=True)
    if not errs:
        work.wait()
    x.tolist()  # early list
    work.wait()


def write_before_wait():
    work = dist.all_gather_into_tensor(torch.empty(4), x := torch.ones(2), async_op=True)
    x.sum()  # an input may be read
    if not errs:
        work.wait()
    x.zero_()  # early write
    work.wait()


def column_reduced():
    column = torch.ones(3, 3)[:, 0]
    dist.all_reduce(column if errs else column.contiguous())  # gaps


def never_waited():
    work = dist.all_reduce(torch.ones(3), async_op=True)  # forgotten
    if not errs:
        work.wait()


def train(name, after_backward, on_gradient=lambda parameter: None, watched=True):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3))
    optimizer = torch.optim.SGD(model.double().parameters(), lr=0.1)
    if watched:
        ranksim.watch(model, optimizer, prefix=name + "/")
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(on_gradient)
    for _ in range(3):
        x = torch.randn(8, 3).double().chunk(dist.get_world_size())[rank]
        optimizer.zero_grad()
        model(x).square().mean().backward()
        after_backward(dict(model.named_parameters()))
        optimizer.step()  # update


def gradient_not_reduced():
    def reduce(parameters):
        for name, parameter in parameters.items():
            if fixed or name != "0.bias":
                average(parameter.grad)

    train("unreduced", reduce)


def gradient_summed():
    def reduce(parameters):
        for name, parameter in parameters.items():
            (average if fixed or name != "0.weight" else dist.all_reduce)(parameter.grad)

    train("summed", reduce)


def gradients_swapped_in_a_loop():
    def reduce(parameters):
        for name in ["2.weight", "0.weight"] if errs else ["0.weight", "2.weight"]:
            average(parameters[name].grad)
        average(parameters["0.bias"].grad)
        average(parameters["2.bias"].grad)

    train("swapped", reduce)


def update_before_wait():
    works = []

    def wait(parameters):
        while works and fixed:
            works.pop().wait()

    def post(parameter):
        works.append(dist.all_reduce(parameter.grad, dist.ReduceOp.AVG, async_op=True))

    train("late", wait, post, watched=False)


def exception():
    if errs:
        raise KeyError("no such layer")  # raised
    dist.barrier()


for name in sys.argv[1:]:
    if name != "--fixed":
        globals()[name]()
