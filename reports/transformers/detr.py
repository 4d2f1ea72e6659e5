"""A few updates of a tiny DETR, whose loss matches boxes for each of three decoder layers."""

import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

BOXES_PER_IMAGE = (2, 3)


def annotations(boxes):
    classes = torch.randint(5, (boxes,), device="cuda")
    return {"class_labels": classes, "boxes": 0.1 + 0.5 * torch.rand(boxes, 4, device="cuda")}


torch.manual_seed(0)
config = DetrConfig(
    backbone_config=ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    ),
    d_model=32,
    encoder_ffn_dim=32,
    decoder_ffn_dim=32,
    encoder_layers=1,
    decoder_layers=3,
    num_queries=8,
    num_labels=5,
    auxiliary_loss=True,
)
model = DetrForObjectDetection(config).cuda().train()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
losses = []
for _ in range(5):
    images = torch.randn(len(BOXES_PER_IMAGE), 3, 32, 32, device="cuda")
    output = model(pixel_values=images, labels=list(map(annotations, BOXES_PER_IMAGE)))
    optimizer.zero_grad()
    output.loss.backward()
    optimizer.step()
    losses += [part.detach() for part in output.loss_dict.values()]
torch.save(torch.stack(losses), "losses.pt")
