"""Hugging Face's Trainer, with the bugs that its users report."""

import torch
import torch._dynamo
from launching import main
from torch import nn
from transformers import Trainer, TrainerCallback, TrainingArguments


class Regression(nn.Module):
    def __init__(self, is_bad_sample):
        super().__init__()
        self.body, self.head, self.is_bad_sample = nn.Linear(4, 4), nn.Linear(4, 1), is_bad_sample

    def forward(self, x, labels):
        hidden = self.body(x)
        if self.is_bad_sample():
            raise IndexError("token 50257 is not in the vocabulary")  # @bad_sample
        logits = self.head(hidden).squeeze(-1)
        return {"loss": (logits - labels).square().mean(), "logits": logits}


def job(rank, bug):
    torch.manual_seed(0)
    samples = [{"x": x, "labels": x.sum()} for x in torch.randn(48, 4)]
    arguments = TrainingArguments(
        "output",
        use_cpu=True,
        ddp_backend="gloo",
        per_device_train_batch_size=4,
        num_train_epochs=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )

    class Logging(TrainerCallback):
        def on_step_end(self, _arguments, state, control, **_):
            if bug == "gather_on_main" and state.is_world_process_zero and state.global_step == 2:  # @gather_on_main
                trainer.accelerator.gather(torch.ones(1))  # @gather_on_main
            if bug == "local_early_stop" and rank == 1 and state.global_step == 2:
                control.should_training_stop = True

    model = Regression(lambda: bug == "bad_sample" and rank == 1 and trainer.state.global_step == 2)
    trainer = Trainer(model, arguments, train_dataset=samples, eval_dataset=samples, callbacks=[Logging()])
    trainer.train()  # @local_early_stop
    if bug != "evaluate_on_main" or trainer.is_world_process_zero():  # @evaluate_on_main
        trainer.evaluate()  # @evaluate_on_main
    predictions = trainer.predict(samples).predictions
    torch.distributed.destroy_process_group()
    return predictions.sum().item()


if __name__ == "__main__":
    main(job, ranks=3)
