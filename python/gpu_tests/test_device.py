"""Needs a Hopper GPU, PyTorch with CUDA, and CuPy. `bench/gpu.py` runs it."""

import gc
import warnings
from pathlib import Path

import cupy
import numpy as np
import onnxruntime
import pytest
import torch

import raddle

CONVNET = Path(__file__).parents[2] / "examples" / "convnet.onnx"
LAYER = """kernel layer(x: f16[B, 64], w: f16[64, 96]) -> y {
  y[i, j] = sum(k) f32(x[i, k]) * f32(w[k, j])
}"""


@pytest.fixture(scope="module")
def layer():
    return raddle.compile(LAYER, dims={"B": None}, target="cuda")


def whole(*shape):
    return torch.randint(-4, 5, shape, device="cuda").half()


def busy():
    torch.cuda._sleep(50_000_000)


@pytest.mark.parametrize("batch", [0, 1, 7, 300, 20_000])
def test_one_compile_takes_any_batch(layer, batch):
    x, w = whole(batch, 64), whole(64, 96)
    y = layer.run({"x": x, "w": w})["y"]
    assert torch.equal(torch.from_dlpack(y), x.float() @ w.float())
    assert np.array_equal(y.numpy(), (x.float() @ w.float()).cpu())


def test_a_run_keeps_its_place_on_the_callers_stream(layer):
    x, w, stream = whole(50, 64), whole(64, 96), torch.cuda.Stream()
    layer.run({"x": x, "w": w})
    torch.cuda.synchronize()
    for _ in range(3):
        with torch.cuda.stream(stream):
            busy()
            x += 1
            y = layer.run({"x": x, "w": w})["y"]
            expected = x.float() @ w.float()
        # Another stream is made to wait.
        assert torch.equal(torch.from_dlpack(y).cpu(), (stream.synchronize(), expected.cpu())[1])


def test_a_run_is_only_queued(layer):
    given = {"x": whole(50, 64), "w": whole(64, 96)}
    out = {"y": torch.empty(50, 96, device="cuda")}
    for _ in range(3):
        busy()
        assert layer.run(given, out=out)["y"] is out["y"]
    assert not torch.cuda.current_stream().query()
    assert torch.equal(out["y"], given["x"].float() @ given["w"].float())


def test_views_other_libraries_and_host_arrays_mix(layer):
    x, w = whole(64, 51).T, whole(64 * 96 + 1)[1:].view(64, 96)
    expected = (x.float() @ w.float()).cpu().numpy()
    for given in [w, w.cpu().numpy(), cupy.from_dlpack(w)]:
        y = layer.run({"x": x, "w": given}, cuda_stream=torch.cuda.Stream())["y"]
        assert np.array_equal(cupy.from_dlpack(y).get(), expected)


def test_an_output_outlives_its_array_and_its_model():
    text = "kernel twice(x: bf16[1000]) -> y { y[i] = x[i] + x[i] }"
    model, x = raddle.compile(text, target="cuda"), whole(1000).bfloat16()
    first = torch.from_dlpack(model.run({"x": x})["y"])
    second = torch.from_dlpack(model.run({"x": model.run({"x": x})["y"]})["y"])
    del model
    gc.collect()
    assert torch.equal(first, 2 * x) and torch.equal(second, 4 * x)


def test_state_stays_on_the_device():
    text = """kernel add(x: f32[9], sum_so_far: f32[9]) -> y, total {
      total[i] = sum_so_far[i] + x[i]
      y[i] = -total[i]
    }"""
    stream = raddle.compile(text, state={"sum_so_far": "total"}, target="cuda").stream()
    x = whole(9).float()
    results = [stream.run({"x": x})["y"] for _ in range(4)]
    assert all(torch.equal(torch.from_dlpack(y), -(n + 1) * x) for n, y in enumerate(results))


def test_bad_tensors_are_refused(layer):
    x, w = whole(96, 64), whole(64, 96)
    memory = torch.empty(96 * 96, device="cuda")
    for inputs, out, phrase in [
        ({"x": x.float()}, {}, "f16"),
        ({}, {"y": memory.view(96, 96).T}, "dense"),
        ({}, {"y": memory.view(48, 192)}, "shape"),
        ({}, {"y": np.empty((96, 96), "f4")}, "on the GPU"),
        (
            {"x": memory.view(torch.half)[: 96 * 64].view(96, 64)},
            {"y": memory.view(96, 96)},
            "shares",
        ),
    ]:
        with pytest.raises(raddle.InputError, match=phrase):
            layer.run({"x": x, "w": w} | inputs, out=out)
    with pytest.raises(raddle.InputError, match="on a GPU"):
        raddle.compile(LAYER, dims={"B": 96}).run({"x": x, "w": w})


def test_a_session_takes_cudas_provider_and_its_bindings():
    image = np.random.default_rng(0).random((1, 3, 32, 32), "f4")
    peer = onnxruntime.InferenceSession(CONVNET, providers=["CPUExecutionProvider"])
    [expected], [name] = peer.run(None, {"image": image}), [own.name for own in peer.get_outputs()]
    session = raddle.InferenceSession(CONVNET, providers=raddle.get_available_providers())
    assert (session.get_providers()[0], raddle.get_device()) == ("CUDAExecutionProvider", "GPU")
    assert np.allclose(session.run(None, {"image": image})[0], expected, atol=1e-5)

    binding, x, y = (
        session.io_binding(),
        torch.tensor(image).cuda(),
        torch.zeros(expected.shape).cuda(),
    )
    binding.bind_input("image", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output(name, "cuda", 0, np.float32, y.shape, y.data_ptr())
    session.run_with_iobinding(binding)
    assert np.allclose(y.cpu(), expected, atol=1e-5)
    for device in ["cuda", "cpu"]:
        binding.bind_ortvalue_input("image", raddle.OrtValue.ortvalue_from_numpy(image, device))
        binding.bind_output(name, "cuda")
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "cuda"
        assert np.allclose(binding.copy_outputs_to_cpu()[0], expected, atol=1e-5)


def compiled(module, **options):
    from raddle._torch import backend

    torch._dynamo.reset()
    return torch.compile(module, backend=backend, **options)


class Block(torch.nn.Module):
    def __init__(self, is_causal):
        super().__init__()
        self.qkv, self.norm = torch.nn.Linear(128, 384), torch.nn.LayerNorm(128)
        self.is_causal = is_causal

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        return self.norm(x + y.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.half, 1e-2), (torch.bfloat16, 8e-2)]
)
def test_torch_compile_runs_cuda_tensors_whole(dtype, tolerance, is_causal):
    module = Block(is_causal).to("cuda", dtype)
    own = compiled(module)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", raddle.CompileWarning)
        for shape in [(2, 70), (3, 130), (5, 33)]:
            x = torch.randn(*shape, 128, device="cuda", dtype=dtype)
            torch.testing.assert_close(own(x), module(x), atol=tolerance, rtol=0)
            module.qkv.bias.data += 0.25


@pytest.mark.filterwarnings("ignore::raddle.CompileWarning")
def test_torch_compile_gives_eagers_gradients():
    module, x = Block(True).cuda(), torch.randn(2, 40, 128, device="cuda")
    own, eager = (
        torch.autograd.grad(each(x).sin().sum(), list(module.parameters()))
        for each in (compiled(module), module)
    )
    torch.testing.assert_close(own, eager, atol=1e-3, rtol=1e-3)
