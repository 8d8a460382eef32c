"""Hugging Face Accelerate trains a small transformers model, with masks, accumulation, clipping and metrics."""

import torch
from accelerate import Accelerator
from transformers import GPT2Config, GPT2LMHeadModel

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2))
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(torch.randint(50, (30, 8)), batch_size=2, shuffle=True)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
torch.manual_seed(accelerator.process_index)
for tokens in loader:
    with accelerator.accumulate(model):
        loss = model(tokens, attention_mask=(tokens % 7 != 0).long(), labels=tokens).loss
        accelerator.backward(loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    accelerator.print(accelerator.gather_for_metrics(loss.detach()[None]).mean().item())
accelerator.save_state("state")
accelerator.wait_for_everyone()
accelerator.load_state("state")
accelerator.end_training()
