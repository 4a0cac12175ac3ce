"""PyTorch's side: timm's HRNet-W32 with a 1x1 output layer, which is the network that MMPose trains.

It is given float crops and finished targets that already lie on the device, which favours it.
"""

import sys
import time

from worker import serve


def main(form: str, device: str, batch_size: int) -> None:
    started = time.perf_counter()
    import timm
    import torch

    backbone = timm.create_model("hrnet_w32", features_only=True, feature_location="", out_indices=(1,))
    last = backbone.stage4[-1]
    last.fuse_layers = last.fuse_layers[:1]  # pose models fuse only into the finest branch at the end
    head = torch.nn.Conv2d(32, 17, 1)
    network = torch.nn.ModuleList([backbone, head]).to(device)
    crops, targets = (
        torch.randn(batch_size, 3, 256, 192, device=device),
        torch.rand(batch_size, 17, 64, 48, device=device),
    )
    bfloat16 = form.endswith("bfloat16")
    if form != "shipped":
        network = network.to(memory_format=torch.channels_last)
        crops = crops.to(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True  # as HRNet's own recipes set it
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=None if form == "shipped" else True)

    def loss_of(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            heatmaps = head(backbone(images)[0])
        return torch.nn.functional.mse_loss(heatmaps.float(), targets)

    compute = torch.compile(loss_of) if form.startswith("compiled") else loss_of

    def take_steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss = compute(crops)
            loss.backward()
            optimizer.step()
        if not loss.isfinite().item():  # reading it also waits for the device
            raise SystemExit("The step was not finite, so its time means nothing.")

    facts: dict[str, object] = {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "precision": "bfloat16" if bfloat16 else "float32",
        "library": f"PyTorch {torch.__version__}",
    }
    serve(take_steps, facts, started)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
