"""One reader for each way of writing labels. Each finds its splits, and gives a `Dataset` for any of them."""
