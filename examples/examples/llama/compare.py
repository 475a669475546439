#!/usr/bin/env python3
"""Compares the llama example with `transformers`.

Without --prompts, it checks our bf16 logits, then times batch-1 decode for us, for eager
`transformers`, and for `torch.compile` with a static cache. With --prompts, it checks that the
greedy tokens and the text are the same in f32. It exits with 1 if a check fails.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STARTED = time.monotonic()

import torch
import transformers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, StaticCache

SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000.0,
    "tie_word_embeddings": True,
    "initializer_range": 1 / 24,
}
# Our distance from the f32 logits may be this many times that of `transformers` in bf16.
TOLERANCE = 1.5
# On a GPU, our speed must be this many times that of eager `transformers`.
SPEED_UP = 3
RUNS = 3

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def say(text):
    print(f"[{time.monotonic() - STARTED:5.1f} s] {text}", flush=True)


def verdict(passed):
    return "ok" if passed else "FAILED"


def load(options, dtype):
    return LlamaForCausalLM.from_pretrained(options.model, dtype=dtype).to(options.device).eval()


def write_random_model(folder, options):
    torch.manual_seed(0)
    with torch.device(options.device):
        model = LlamaForCausalLM(LlamaConfig(**SMOLLM2_135M | json.loads(options.config)))
    for name, weight in model.named_parameters():
        if "norm" in name:  # They start at 1, which would hide a kernel that ignores them.
            weight.uniform_(0.5, 1.5)
    model.to(torch.bfloat16).save_pretrained(folder)


def run_ours(options, *arguments):
    """Gives the example's output, and its tokens a second."""
    command = [options.binary, "--model", options.model, "--tokens", str(options.tokens), "--ignore-eos"]
    environment = os.environ | {"CUTILE_DEVICE": options.device}
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"the example ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout.removesuffix("\n"), float(re.search(r"([\d.]+) tokens/s", done.stderr)[1])


def run_ours_on_ids(options, ids, dtype, *arguments):
    output, speed = run_ours(options, "--ids", ",".join(map(str, ids)), "--dtype", dtype, *arguments)
    return [int(token) for token in output.split(",")], speed


class Decoder:
    """A bare greedy loop, which is faster than `generate`: it never waits for a token."""

    def __init__(self, model, prompt, tokens, compiled):
        self.model, self.tokens = model, tokens
        self.prompt = torch.tensor([prompt], device=model.device)
        self.static = StaticCache(config=model.config, max_cache_len=len(prompt) + tokens) if compiled else None
        self.step = torch.compile(self.forward, mode="reduce-overhead", fullgraph=True) if compiled else self.forward

    def forward(self, token, cache):
        return self.model(token, past_key_values=cache, use_cache=True).logits[:, -1].argmax(-1, keepdim=True)

    def run(self):
        """Gives the tokens and their number a second. As with ours, the prompt's last token is a step."""
        if self.static is not None:
            self.static.reset()
        cache = self.model(self.prompt[:, :-1], past_key_values=self.static, use_cache=True).past_key_values
        tokens = [self.prompt[:, -1:].clone(memory_format=torch.contiguous_format)]
        tokens[0].item()  # Waits for the prefill.
        started = time.perf_counter()
        for _ in range(self.tokens):
            torch.compiler.cudagraph_mark_step_begin()
            tokens.append(self.step(tokens[-1], cache).clone())
        tokens = torch.cat(tokens[1:], dim=1)[0].tolist()
        return tokens, self.tokens / (time.perf_counter() - started)


def median_speed(run):
    return statistics.median(run()[1] for _ in range(RUNS))


def serve_compiled(options, parent):
    """Compiling takes longer than all the rest, so it goes on meanwhile in a process of its own."""
    prompt = parent.recv()
    decoder = Decoder(load(options, torch.bfloat16), prompt, options.tokens, compiled=True)
    decoder.run()
    parent.send(decoder.run()[0])
    parent.recv()
    parent.send(median_speed(decoder.run))


def check_logits(options, model, prompt, scratch):
    tokens, _ = run_ours_on_ids(options, prompt, "bf16", "--logits", scratch / "logits")
    ours = torch.frombuffer(bytearray((scratch / "logits").read_bytes()), dtype=torch.float32)
    ours = ours.view(options.tokens, -1).to(options.device)
    # `transformers` reads the tokens that we chose, so that a near tie cannot part the two.
    text = torch.tensor([prompt + tokens[:-1]], device=options.device)
    exact, theirs = (m(text).logits[0, len(prompt) - 1 :].float() for m in (load(options, torch.float32), model))

    def distance(a, b):
        return (a - b).abs().max().item(), (a - b).square().mean().sqrt().item()

    say(f"logits of {options.tokens} steps, with a standard deviation of {exact.std():.3f}")
    for name, a, b in [("ours - f32", ours, exact), ("their bf16 - f32", theirs, exact), ("ours - their bf16", ours, theirs)]:
        same = (a.argmax(-1) == b.argmax(-1)).sum().item()
        say("  {:18} max {:.4f}, rms {:.4f}, same best token in {}".format(name, *distance(a, b), same))
    close = all(a <= TOLERANCE * b for a, b in zip(distance(ours, exact), distance(theirs, exact)))
    greedy = ours.argmax(-1).tolist() == tokens
    say(f"within {TOLERANCE} times their bf16 error: {verdict(close)}; each token is our best: {verdict(greedy)}")
    return close and greedy


def compare_logits_and_speed(options, scratch):
    random = options.model is None
    options.model = options.model or options.keep or scratch / "model"
    context = multiprocessing.get_context("spawn")
    compiled, other_end = context.Pipe()
    worker = context.Process(target=serve_compiled, args=(options, other_end))
    worker.start()
    other_end.close()
    try:
        if random:
            write_random_model(options.model, options)
        vocabulary = LlamaConfig.from_pretrained(options.model).vocab_size
        prompt = torch.randint(vocabulary, [options.prompt_length], generator=torch.Generator().manual_seed(1)).tolist()
        compiled.send(prompt)
        say(f"{'random weights' if random else options.model}, {len(prompt)} tokens of prompt, {options.tokens} new")

        model = load(options, torch.bfloat16)
        passed = check_logits(options, model, prompt, scratch)
        eager = Decoder(model, prompt, options.tokens, compiled=False)
        eager_tokens, _ = eager.run()
        runs = {"ours": lambda: run_ours_on_ids(options, prompt, "bf16"), "eager": eager.run}
        say("while torch.compile is at work: " + ", ".join(f"{name} {run()[1]:.0f} tokens/s" for name, run in runs.items()))

        speeds = {}
        try:
            if not compiled.poll(max(0, options.wait - (time.monotonic() - STARTED))):
                raise TimeoutError
            same = len(os.path.commonprefix([compiled.recv(), eager_tokens]))
            compiled.send("time it")
            speeds["torch.compile"] = compiled.recv()
            say(f"torch.compile  {speeds['torch.compile']:8.1f} tokens/s; its first {same} tokens are eager's")
        except (TimeoutError, EOFError, ConnectionError) as error:
            say("torch.compile " + (f"was not ready after {options.wait} s" if isinstance(error, TimeoutError) else "failed"))
            passed = False
    finally:
        worker.kill()
        worker.join()

    for name, run in runs.items():
        speeds[name] = median_speed(run)
        say(f"{name:14} {speeds[name]:8.1f} tokens/s")
    ours = speeds.pop("ours")
    say("ours is " + " and ".join(f"{ours / speed:.2f} times {name}" for name, speed in speeds.items()))
    if options.device == "cuda":
        fast = ours >= SPEED_UP * speeds["eager"]
        say(f"at least {SPEED_UP} times eager: {verdict(fast)}")
        passed &= fast
    return passed


def compare_tokens(options):
    model, tokenizer = load(options, torch.float32), AutoTokenizer.from_pretrained(options.model)
    model.generation_config.eos_token_id = None
    passed = True
    for prompt in options.prompts:
        ids = tokenizer(prompt, return_tensors="pt").to(options.device)
        tokens = model.generate(**ids, max_new_tokens=options.tokens, do_sample=False)[0].tolist()
        ids = ids.input_ids[0].tolist()
        before, after = (tokenizer.decode(part, skip_special_tokens=True) for part in (ids, tokens))
        for what, found, expected in [
            ("tokens", run_ours_on_ids(options, ids, "f32")[0], tokens[len(ids) :]),
            ("text", run_ours(options, "--prompt", prompt, "--dtype", "f32")[0], prompt + after[len(before) :]),
        ]:
            say(f"{what} {verdict(found == expected)}: {found!r}" + ("" if found == expected else f", not {expected!r}"))
            passed &= found == expected
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath, help="the built example")
    parser.add_argument("--model", type=Path, help="a model's folder (default: seeded random weights)")
    parser.add_argument("--config", default="{}", help="for random weights: JSON that changes SmolLM2-135M's configuration")
    parser.add_argument("--keep", type=Path, help="for random weights: a new folder to leave them in")
    parser.add_argument("--prompts", nargs="+", help="compare greedy f32 tokens after these texts; needs --model")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--prompt-length", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--wait", type=int, default=300, help="give up on torch.compile this many seconds after the start")
    options = parser.parse_args()
    if options.prompts and options.model is None:
        parser.error("--prompts needs --model")
    if options.model and not options.model.is_dir():
        parser.error(f"{options.model} is not a folder")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} already exists")
    if options.prompt_length < 2 or options.tokens < 1:
        parser.error("--prompt-length must be at least 2, and --tokens at least 1")

    device = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    say(f"{device}, torch {torch.__version__}, transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        passed = compare_tokens(options) if options.prompts else compare_logits_and_speed(options, Path(scratch))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
