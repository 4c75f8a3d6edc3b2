"""Times one back end of `torch.compile` on one case, with empty caches, and prints a row of JSON.

python bench/suite/torch_peer.py CASE BACKEND THREADS SECONDS
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable

import torch

Case = tuple[Callable[..., torch.Tensor], tuple[torch.Tensor, ...]]


def image_model(name: str) -> Case:
    import timm

    module = timm.create_model(name).eval()
    return module, (torch.randn(1, *module.pretrained_cfg["input_size"]),)


def text_model(kind: str, **sizes: int) -> Case:
    import transformers

    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    module = transformers.AutoModel.from_config(config).eval()
    return lambda tokens: module(tokens).last_hidden_state, (torch.randint(1000, (1, 128)),)


def log_density(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    distances = ((points[:, None] - centres[None]) ** 2).sum(-1)
    return torch.logsumexp(-distances, dim=1)


def case(name: str) -> Case:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    match name:
        case "bert":
            return text_model(name, num_attention_heads=12, **sizes)
        case "llama":
            return text_model(name, num_attention_heads=6, num_key_value_heads=2, **sizes)
        case "pairwise":
            return log_density, (torch.randn(2000, 8), torch.randn(2000, 8))
    return image_model(name)


def main(name: str, backend: str, threads: str, seconds: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(int(threads))
    function, arguments = case(name)
    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["RADDLE_CACHE"] = cache
        wanted = function(*arguments)
        options = {"freezing": True} if backend == "inductor" else None
        compiled = torch.compile(function, backend=backend, options=options)
        times: list[float] = []
        while len(times) < 6 or sum(times[1:]) < float(seconds):
            start = time.perf_counter()
            found = compiled(*arguments)
            times.append(time.perf_counter() - start)
    error = float((found - wanted).abs().max() / wanted.abs().max())
    print(json.dumps({"first_s": times[0], "min_ms": 1e3 * min(times[1:]), "error": error}))


if __name__ == "__main__":
    main(*sys.argv[1:])
