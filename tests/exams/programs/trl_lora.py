"""Trains a tiny Llama with LoRA and the defaults of one of TRL's trainers: `sft` or `grpo`."""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

words = ["<pad>", "<eos>", "<unk>", *"abcdefghijklm"]
core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
core.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<eos>")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(words), eos_token_id=1, pad_token_id=0, **sizes))
common = {"model": model, "processing_class": tokenizer, "peft_config": LoraConfig()}
options = {"output_dir": "out", "max_steps": 3}
if sys.argv[1] == "sft":
    data = Dataset.from_dict({"text": ["a b c d", "e f g"] * 12})
    trainer = SFTTrainer(train_dataset=data, args=SFTConfig(**options), **common)
else:
    trainer = GRPOTrainer(
        train_dataset=Dataset.from_dict({"prompt": ["a b", "e f g"] * 4}),
        reward_funcs=lambda completions, **_: [float(len(text)) for text in completions],
        args=GRPOConfig(max_completion_length=4, **options),
        **common,
    )
assert trainer.args.bf16
Path("loss.txt").write_text(str(trainer.train().training_loss))
