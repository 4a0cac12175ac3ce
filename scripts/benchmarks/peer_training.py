"""PyTorch's side of training. It is given float crops and finished targets on the device, which favours it."""

import sys

from worker import serve


def main(name: str, form: str, device: str, batch_size: int) -> None:
    import torch
    from peer_networks import HRNet, Starter, describe

    size = (256, 192) if name == "hrnet" else (224, 168)
    network = (HRNet() if name == "hrnet" else Starter(size, adapters=True)).to(device)
    crops = torch.randn(batch_size, 3, *size, device=device)
    bfloat16 = form.endswith("bfloat16")
    if form != "shipped":
        network = network.to(memory_format=torch.channels_last)
        crops = crops.to(memory_format=torch.channels_last)
    with torch.no_grad():
        targets = [torch.rand_like(maps) for maps in network(crops)]
    torch.backends.cudnn.benchmark = True  # as HRNet's own recipes set it
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, 1e-4, fused=None if form == "shipped" else True)

    def loss_of(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            stages = network(images)
        return sum(torch.nn.functional.mse_loss(maps.float(), own) for maps, own in zip(stages, targets, strict=True))

    mode = "reduce-overhead" if "graphs" in form else None
    compute = torch.compile(loss_of, mode=mode) if form.startswith("compiled") else loss_of

    def take_steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss = compute(crops)
            loss.backward()
            optimizer.step()
        if not loss.isfinite().item():  # reading it also waits for the device
            raise SystemExit("The step was not finite, so its time means nothing.")

    serve(take_steps, lambda: describe(trained, bfloat16, lambda: loss_of(crops).backward(), batch_size))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
