"""Profiles the real vLLM's server on a tiny random model. scripts/install-vllm installs vLLM."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from support import LAYERPROF, PROGRAMS, ROOT, Report

sys.path.append(str(ROOT / "scripts" / "benchmarks"))
from llm_server import Server

PYTHON = os.environ.get("LAYERPROF_TEST_VLLM")
pytestmark = pytest.mark.skipif(not PYTHON, reason="LAYERPROF_TEST_VLLM names no Python")

# These are the sizes of programs/tiny_llama.py.
VOCABULARY, WIDTH, MLP_WIDTH, BLOCKS, KV_WIDTH = 512, 128, 256, 2, 64
BLOCK_WEIGHTS = WIDTH * (2 * WIDTH + 2 * KV_WIDTH + 3 * MLP_WIDTH)
FLAGS = ["--dtype=float32", "--max-model-len=512", "--max-num-batched-tokens=64", "--max-num-seqs=8"]
REQUESTS = [([1 + (37 * index + at) % 500 for at in range(30 + 20 * index)], 40) for index in range(6)]
GREEDY = """
import json, sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
prompt = torch.tensor([json.loads(sys.argv[2])])
print(model.generate(prompt, max_new_tokens=8, do_sample=False)[0, prompt.shape[1] :].tolist())
"""


def serve(folder):
    """Returns what the client saw, and the tokens that transformers generates for the first prompt."""
    model = folder / "tiny-llama"
    subprocess.run([PYTHON, PROGRAMS / "tiny_llama.py", model], check=True, capture_output=True)
    with Server(
        PYTHON, str(model), FLAGS, folder / "log", [LAYERPROF, "run", "-o", str(folder / "out"), "--"]
    ) as server:
        greedy = subprocess.check_output([PYTHON, "-c", GREEDY, model, json.dumps(REQUESTS[0][0])])
        server.wait_until_ready()
        with ThreadPoolExecutor(3) as pool:
            seen = list(pool.map(lambda request: server.complete(*request), REQUESTS))
        assert server.stop() == 0, server.log.read_text()
    return seen, json.loads(greedy)


def check_overview(serving, seen):
    assert (serving["engine"], serving["model"], serving["requests"]) == ("vllm", "tiny-llama", len(seen))
    assert serving["prompt_tokens"] == sum(each.usage["prompt_tokens"] for each in seen)
    assert serving["generated_tokens"] == sum(len(each.tokens) for each in seen)
    # The engine's times lie inside the client's. The benchmark shows how close they are.
    first_token_us = 1e6 * statistics.mean(each.first_token_s - each.sent_s for each in seen)
    assert 0 < serving["time_to_first_token"]["mean_us"] < first_token_us
    assert serving["start_up"]["loading_us"] > 0
    # Each prompt token is computed once, and so is each generated token but a request's last.
    assert {"prefill", "decode"} <= {row["phase"] for row in serving["phases"]} <= {"prefill", "decode", "mixed"}
    computed = serving["prompt_tokens"] - serving["cached_prompt_tokens"] + serving["generated_tokens"] - len(seen)
    assert sum(row["steps"] * row["tokens_per_step"] for row in serving["phases"]) == approx(computed)
    assert serving["decode"]["kv_cache_bytes_per_token"] == BLOCKS * 2 * KV_WIDTH * 4


def check_decode_step(model):
    layers = {layer["name"]: layer for layer in model["layers"]}
    batch = model["mean_batch"]
    assert model["layers"][0]["parameters"] == BLOCKS * (BLOCK_WEIGHTS + 2 * WIDTH) + WIDTH * (VOCABULARY + 1)
    assert not model["ops_without_formula"]
    linear_flops = sum(layer["matmul_flops"] for name, layer in layers.items() if name.endswith("_proj"))
    assert linear_flops == approx(2 * BLOCKS * BLOCK_WEIGHTS * batch["tokens"], rel=1e-4)
    assert layers["logits_processor"]["matmul_flops"] == approx(2 * WIDTH * VOCABULARY * batch["requests"], rel=1e-4)
    attention = layers["model.layers.1.self_attn.attn"]
    assert attention["matmul_flops"] == approx(4 * WIDTH * batch["context_tokens"], rel=1e-4)
    assert "sampler" in layers


def test_a_served_model(tmp_path):
    """One test makes all the checks, because starting vLLM takes a minute."""
    seen, greedy = serve(tmp_path)
    assert seen[0].tokens[:8] == greedy
    report = Report((tmp_path / "out" / "report.json").read_text())
    assert not report.note("engine_unsupported")
    assert {model["name"] for model in report["models"]} == {"LlamaForCausalLM"}
    check_overview(*report["serving"], seen)
    check_decode_step(report.model("LlamaForCausalLM decode"))
    markdown = (tmp_path / "out" / "report.md").read_text()
    assert re.match(r"# tiny-llama on vLLM \d", markdown)
    assert "torch.compile(model" not in markdown


def test_a_window_of_a_paused_server(runner):
    model = runner.folder / "tiny-llama"
    subprocess.run([PYTHON, PROGRAMS / "tiny_llama.py", model], check=True, capture_output=True)
    launcher = [LAYERPROF, "run", "--paused", "-o", str(runner.folder / "job"), "--"]
    with Server(PYTHON, str(model), FLAGS, runner.folder / "log", launcher) as server:
        server.wait_until_ready()
        server.complete([7] * 20, 10)
        for first in (0, 3):
            command = [LAYERPROF, "capture", "job", "--duration", "10m", "--events", "none", "-o", f"window{first}"]
            with subprocess.Popen(command, cwd=runner.folder) as capture:
                time.sleep(2)
                seen = [server.complete(*request) for request in REQUESTS[first : first + 3]]
                capture.send_signal(signal.SIGINT)
            report = runner.read(f"window{first}")
            (serving,) = report["serving"]
            assert (serving["requests"], serving["generated_tokens"]) == (3, sum(len(each.tokens) for each in seen))
            check_decode_step(report.model("LlamaForCausalLM decode"))
        assert server.stop() == 0, server.log.read_text()
