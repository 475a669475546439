"""Trains a Llama with our operations in it, in one process or in several.

    pip install examples/pytorch
    python examples/pytorch/train.py
    torchrun --standalone --nproc-per-node gpu examples/pytorch/train.py --size 1b --tokens 2048

Each process takes its share of the batch. They exchange gradients by NCCL on GPUs, and by gloo on the CPU.
"""

import argparse
import os

import tile_layers
import torch
import torch.distributed as dist
from tile_layers.llama import SIZES, counting_tokens, patch, random_model
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="tiny")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=8, help="sequences in a step, over all processes")
    parser.add_argument("--tokens", type=int, default=16, help="tokens in a sequence")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    parser.add_argument("--gradients", metavar="FILE", help="save the gradients of the first step")
    args = parser.parse_args()

    rank = int(os.environ.get("RANK", "0"))
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if args.batch % ranks:
        parser.error(f"a batch of {args.batch} cannot be shared equally among {ranks} processes")
    on_gpu = torch.cuda.is_available() and not args.cpu
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)

    llama = random_model(args.size, device, torch.float32 if args.size == "tiny" else torch.bfloat16)
    patch(llama)
    model: torch.nn.Module = llama
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if on_gpu else "gloo")
        model = DistributedDataParallel(llama)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.2 / llama.config.hidden_size)

    for step in range(args.steps):
        ids = counting_tokens(step, args.batch, args.tokens).chunk(ranks)[rank].to(device)
        loss = model(ids, labels=ids).loss
        loss.backward()
        if rank == 0 and step == 0 and args.gradients:
            torch.save({name: weight.grad for name, weight in llama.named_parameters()}, args.gradients)
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.4f} on {device}, in the first of {ranks} process(es)")

    tile_layers.synchronize()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
