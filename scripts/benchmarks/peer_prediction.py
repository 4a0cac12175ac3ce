"""PyTorch's side of prediction. It is given float crops on the device and finds only the highest cells."""

import sys

from worker import serve


def main(name: str, form: str, device: str, batch_size: int) -> None:
    import torch
    from peer_networks import HRNet, Starter, describe

    size = (256, 192) if name == "hrnet" else (280, 210)
    network = (HRNet() if name == "hrnet" else Starter(size, adapters=False)).to(device).eval()
    parameters, crops = list(network.parameters()), torch.randn(batch_size, 3, *size, device=device)
    bfloat16 = form.endswith("bfloat16")
    if form != "shipped":  # weights that are rounded once beat autocast
        layout = {"memory_format": torch.channels_last, "dtype": torch.bfloat16 if bfloat16 else torch.float32}
        network, crops = network.to(**layout), crops.to(**layout)
    torch.backends.cudnn.benchmark = True

    def find_peaks(images: torch.Tensor) -> torch.Tensor:
        return network(images)[-1].flatten(2).argmax(2)

    mode = "reduce-overhead" if "graphs" in form else None
    find = torch.compile(find_peaks, mode=mode) if form.startswith("compiled") else find_peaks

    @torch.inference_mode()
    def take_steps(count: int) -> None:
        for _ in range(count):
            find(crops).cpu()

    serve(take_steps, lambda: describe(parameters, bfloat16, lambda: find_peaks(crops), batch_size))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
