"""Hold modelled times to NeuSight's measurements of whole models, none of which is in the fit.

    python benchmarks/whole_models.py TIMINGS/neusight_models.tsv

The models are rebuilt as NeuSight ran them: fp32, eager attention, and for training one forward and one
backward pass, with the loss between them untimed. Needs transformers.
"""

import argparse
import csv
import functools
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import transformers

from syncbench._capture import backends
from syncbench._events import Event
from syncbench._model.gpus import gpu_profile
from syncbench._model.replay import replay
from syncbench._model.simulated import SimulatedProgram, main_thread
from syncbench._options import RunOptions
from syncbench._session.session import Session

CARDS = {
    "NVIDIA_H100_80GB_HBM3": "H100",
    "NVIDIA_A100_80GB_PCIe": "A100",
    "NVIDIA_A100-PCIE-40GB": "A100",
    "Tesla_V100-PCIE-32GB": "V100",
}
CONFIGS: dict[str, Any] = {
    "bert_large": transformers.BertConfig(
        hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
    ),
    "gpt2_large": transformers.GPT2Config(n_embd=1280, n_layer=36, n_head=20),
    "gpt3_27": transformers.GPT2Config(n_embd=2560, n_layer=32, n_head=32, n_positions=2048),
    "opt_13": transformers.OPTConfig(
        hidden_size=2048, num_hidden_layers=24, num_attention_heads=32, ffn_dim=8192
    ),
}
"""The published architectures. Its gpt3_xl takes as long as its 2.7B, so it is not the published one."""
_PLAIN_ROW = re.compile(rf"({'|'.join(CONFIGS)})-(inf|train)-(\d+)-(\d+)")
"""Not compiled, and on one GPU."""


@functools.cache
def built(name: str, is_training: bool) -> Any:
    kind: Any = transformers.AutoModelForCausalLM
    if name == "bert_large":
        kind = transformers.AutoModelForSequenceClassification
        kind = transformers.AutoModelForPreTraining if is_training else kind
    return kind.from_config(CONFIGS[name], attn_implementation="eager").cuda().train(is_training)


@functools.cache
def timed_parts(session: Session, name: str, mode: str, tokens: str, batch: str) -> list[list[Event]]:
    model = built(name, mode == "train")
    model.config.pad_token_id = 0
    ids = torch.ones(int(batch), int(tokens), dtype=torch.int64, device="cuda")
    forward: list[Event] = []
    backward: list[Event] = []
    with session.listening(forward.append), torch.set_grad_enabled(mode == "train"):
        logits = model(ids)[0]
    if mode == "train":
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())
        with session.listening(backward.append):
            loss.backward()
    return [forward, backward]


def modelled_ms(events: list[Event], gpu: str) -> float:
    program = SimulatedProgram(gpu_profile(gpu), main_thread(events))
    program.extend(events)
    return replay(program).finish_us() / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    rows = csv.DictReader(parser.parse_args().table.read_text().splitlines(), delimiter="\t")
    errors: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    with backends.running("sim", options=RunOptions(shapes_only=True)) as backend:
        backend.session.wants_launches = True
        for row in rows:
            if row["gpu"] in CARDS and (run := _PLAIN_ROW.fullmatch(row["model-mode-sequence-batch"])):
                parts = timed_parts(backend.session, *run.groups())
                ms = sum(modelled_ms(events, CARDS[row["gpu"]]) for events in parts)
                errors[row["gpu"], run[2]].append(ms / float(row["e2e_latency_ms"]) - 1)
    errors["all", ""] = [error for each in errors.values() for error in each]
    print("| card | mode | rows | mean size of error | lowest | highest |\n|---|---|--:|--:|--:|--:|")
    for (card, mode), each in errors.items():
        figures = f"{fmean(map(abs, each)):.0%} | {min(each):+.0%} | {max(each):+.0%}"
        print(f"| {card.replace('_', ' ')} | {mode} | {len(each)} | {figures} |")


if __name__ == "__main__":
    main()
