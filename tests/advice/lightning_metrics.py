"""A Lightning classifier with torchmetrics, mixed precision, validation and checkpoints."""

import lightning
import torch
import torchmetrics


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.f1 = torchmetrics.F1Score("multiclass", num_classes=3, average="macro")
        self.mean_loss = torchmetrics.MeanMetric()

    def training_step(self, batch, index):
        x, y = batch
        logits = self.net(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        self.accuracy(logits.argmax(dim=1), y)
        self.mean_loss(loss)
        self.log("loss", loss, prog_bar=True)
        self.log("accuracy", self.accuracy, prog_bar=True)
        self.log("lr", 0.001)
        return loss

    def validation_step(self, batch, index):
        x, y = batch
        logits = self.net(x)
        self.f1.update(logits, y)
        self.log("val_loss", torch.nn.functional.cross_entropy(logits, y))
        self.log("f1", self.f1)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


data = torch.utils.data.TensorDataset(torch.randn(80, 8), torch.randint(3, (80,)))
loader = torch.utils.data.DataLoader(data, batch_size=4)
trainer = lightning.Trainer(
    accelerator="gpu", precision="16-mixed", max_epochs=2, log_every_n_steps=10, gradient_clip_val=1.0
)
trainer.fit(Model(), loader, torch.utils.data.DataLoader(data, batch_size=24))
print("trained")
