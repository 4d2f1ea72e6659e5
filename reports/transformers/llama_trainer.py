"""An ordinary Trainer run on Llama-3-8B in bf16: 6 updates of 2 micro-batches of 2 x 2,048 tokens."""

import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
data = [{"input_ids": row, "labels": row} for row in torch.randint(config.vocab_size, (24, 2048))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=6,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=100,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(model, arguments, train_dataset=data).train()
