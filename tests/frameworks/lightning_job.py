"""PyTorch Lightning, with the bugs that its users report."""

import pytorch_lightning as lightning
import torch
from launching import main
from torch import nn
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self, bug):
        super().__init__()
        self.layer, self.bug = nn.Linear(4, 1), bug

    def training_step(self, batch, index):
        if self.bug == "bad_sample" and self.global_rank == 1 and index == 2:
            raise ValueError("a corrupt shard")  # @bad_sample
        loss = (self.layer(batch).squeeze(-1) - batch.sum(1)).square().mean()
        if self.bug != "log_on_main" or self.trainer.is_global_zero:  # @log_on_main
            self.log("loss", loss, sync_dist=True, prog_bar=True)  # @log_on_main
        return loss

    def on_train_epoch_end(self):
        if self.bug != "save_on_main" or self.trainer.is_global_zero:  # @save_on_main
            self.trainer.save_checkpoint("last.ckpt")  # @save_on_main

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def job(_rank, bug):
    torch.manual_seed(0)
    model = Regression(bug)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        log_every_n_steps=1,
    )
    trainer.fit(model, DataLoader(torch.randn(32, 4), batch_size=4))
    torch.distributed.destroy_process_group()
    return model.layer.weight.sum().item()


if __name__ == "__main__":
    main(job)
