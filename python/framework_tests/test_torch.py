"""`torch.compile(backend="raddle")`, against eager mode."""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import raddle
from raddle import _native


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def compiles(monkeypatch):
    """The choices of each compile so far."""
    seen, original = [], _native.compile

    def note(graph, choices):
        # The arrays would keep the parameters alive.
        seen.append(replace(choices, inputs=list(choices.inputs)))
        return original(graph, choices)

    monkeypatch.setattr(_native, "compile", note)
    return seen


def compiled(function, **keywords):
    return torch.compile(function, backend="raddle", fullgraph=True, **keywords)


def check(function, *inputs, own=None):
    """The results, their strides and the inputs afterwards are all eager mode's."""
    theirs = copy.deepcopy(inputs)
    with torch.no_grad():
        found, wanted = (own or compiled(function))(*inputs), function(*theirs)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5, equal_nan=True)
    torch.testing.assert_close(inputs, theirs)
    return found, wanted


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4))


def test_importing_raddle_does_not_load_torch():
    code = "import sys, raddle; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_types_and_numbers_are_promoted_as_in_pytorch():
    def mixed(i, b, h, u, d):
        quotients = i / 2, i // -3, i % -3, torch.div(i, 3, rounding_mode="trunc"), i * 0.5 // 0.1
        return *quotients, b + b, b * 2.5, b.sum(), h * d, h + i, u - 7, u > i, i == 2.5, ~b, i**2

    i = torch.arange(-4, 4)
    check(mixed, i, i > 0, torch.randn(8).half(), i.abs().byte(), torch.tensor(2.0).double())


def test_bfloat16_passes_both_ways():
    check(lambda x: (x.float() * 2).bfloat16(), torch.randn(5).bfloat16())


def test_strides_are_kept():
    image = torch.randn(2, 3, 9, 9).to(memory_format=torch.channels_last)
    found, wanted = check(nn.Conv2d(3, 8, 3), image)
    assert found.stride() == wanted.stride()
    x = torch.randn(6, 8)
    for view in x.t(), x[1:, ::2], x[:1].expand(3, 8), x._neg_view():
        found, wanted = check(lambda own: own + 1, view)
        assert found.stride() == wanted.stride()


def test_views_share_memory():
    def views(x):
        y = x * 2
        return x[1], y, y.t()[1:], y[0] + 1

    x = torch.randn(3, 4)
    (row, y, part, _), _ = check(views, x)
    assert row.data_ptr() == x[1].data_ptr() and part.data_ptr() == y[0, 1].data_ptr()


def test_inputs_and_buffers_are_mutated():
    def mutate(x, y):
        x[1:].add_(y[:-1] * 2)
        x[x > 1] = 0
        return x.sum()

    check(mutate, torch.randn(5), torch.randn(5))
    x = torch.randn(5)
    check(mutate, x, x)
    module = network().train()
    twin, own = copy.deepcopy(module), compiled(module)
    with torch.no_grad():
        for x in torch.randn(3, 4, 3, 8, 8):
            torch.testing.assert_close(own(x), twin(x))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_a_second_size_compiles_once_more(compiles):
    module = nn.TransformerEncoderLayer(16, 2, 32, activation=F.silu, batch_first=True).eval()
    own = compiled(module)
    for batch, length in (2, 5), (3, 7), (4, 33), (9, 2), (2, 300):
        check(module, torch.randn(batch, length, 16), own=own)
    assert len(compiles) == 2


def test_images_of_any_size_share_one_compile(compiles):
    module = nn.Sequential(nn.Conv2d(3, 512, 1, 32), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    own = compiled(module, dynamic=True)
    for shape in (2, 3, 96, 80), (4, 3, 70, 99):
        check(module, torch.randn(shape), own=own)
    assert len(compiles) == 1


def test_a_size_that_an_operator_needs_fixed_compiles_again():
    def pooled(x):
        return F.max_pool2d(x, 2, return_indices=True)

    own = compiled(pooled, dynamic=True)
    for side in 4, 7, 4:
        check(pooled, torch.randn(2, 3, side, side + 1), own=own)


def test_a_position_among_all_elements_follows_the_sizes():
    own = compiled(lambda x: x.argmax(), dynamic=True)
    for shape in (3, 5), (6, 4):
        check(torch.argmax, torch.randn(shape), own=own)


def test_numbers_may_change_between_calls():
    def affine(x, gain, shift):
        return x * gain + shift

    own = compiled(affine)
    for numbers in (0.5, 1), (0.25, 2), (3.0, 0), (4.0, -5), (1.5, 2**40), (2.0, 7):
        check(affine, torch.randn(4), *numbers, own=own)


def step(module):
    module(torch.randn(2, 4)).sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()


CHANGES = {
    "in place": lambda module: module.weight.detach().mul_(2),
    "through data": lambda module: module.weight.data[0].add_(1),
    "new data": lambda module: setattr(module.weight, "data", torch.randn(3, 4)),
    "new parameter": lambda module: setattr(module, "weight", nn.Parameter(torch.randn(3, 4))),
    "through NumPy": lambda module: module.weight.detach().numpy().__imul__(2),
    "state dict": lambda module: module.load_state_dict(nn.Linear(4, 3).state_dict()),
    "optimiser": step,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_parameter_is_never_stale(change, compiles):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    own = compiled(module)
    for _ in range(8):
        check(module, x, own=own)
        CHANGES[change](module)
    assert len(compiles[0].inputs) == 2 and len(compiles) <= 4


def test_a_parameter_that_numpy_shares_is_not_packed():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    shared, own = module.weight.detach().numpy(), compiled(module)
    for _ in range(2):
        check(module, x, own=own)
        shared += 1


def test_modules_of_one_class_are_each_packed_once(compiles):
    modules, x = [nn.Linear(4, 3) for _ in range(3)], torch.randn(2, 4)
    own = compiled(lambda module: module(x))
    with torch.no_grad():
        for module in modules * 3:
            torch.testing.assert_close(own(module), module(x))
            module.weight.data_ptr()
    assert [len(each.inputs) for each in compiles] == [2, 2, 2]


def test_other_operators_run_in_pytorch_with_one_warning():
    def mixed(x):
        y = torch.linalg.cholesky(x @ x.t() + torch.eye(4))
        return torch.lgamma(y.abs() + 1).t() * x + torch.rand(4)

    x = torch.randn(4, 4)
    with pytest.warns(raddle.CompileWarning, match="(?s)lgamma.*linalg_cholesky") as warned:
        torch.manual_seed(1)
        found = compiled(mixed)(x)
    assert sum(own.category is raddle.CompileWarning for own in warned) == 1
    torch.manual_seed(1)
    torch.testing.assert_close(found, mixed(x))


@pytest.mark.parametrize("position", [-1, 3])
def test_a_bad_index_raises(position):
    with pytest.raises(IndexError):
        compiled(F.embedding)(torch.tensor([0, position]), torch.randn(3, 2))


def test_an_integer_divisor_of_zero_raises():
    with pytest.raises(RuntimeError, match="divisor is 0"):
        compiled(lambda x, y: x // y)(torch.tensor([1, 2]), torch.tensor([1, 0]))


@pytest.mark.filterwarnings("ignore:these operators")
def test_training_follows_eager_mode():
    def losses(module, call):
        optimiser = torch.optim.Adam(module.parameters(), 0.02)
        for _ in range(10):
            optimiser.zero_grad()
            loss = F.cross_entropy(call(images), labels)
            loss.backward()
            optimiser.step()
            yield loss.item()

    module, images, labels = network(), torch.randn(16, 3, 8, 8), torch.randint(4, (16,))
    twin = copy.deepcopy(module)
    wanted = list(losses(twin, twin))
    assert list(losses(module, compiled(module))) == pytest.approx(wanted, rel=1e-4)
    assert wanted[-1] < wanted[0]


def test_attention_has_eager_gradients():
    def attend(x):
        y = F.scaled_dot_product_attention(x, x.sin(), x * 2, is_causal=True)
        return F.layer_norm(F.group_norm(y, 2), [8]).tanh().sum()

    x = torch.randn(2, 4, 5, 8, requires_grad=True)
    with pytest.warns(raddle.CompileWarning, match="backward"):
        found = torch.autograd.grad(compiled(attend)(x), x)
    torch.testing.assert_close(found, torch.autograd.grad(attend(x), x), rtol=1e-4, atol=1e-4)


def test_the_number_of_threads_is_followed(compiles):
    before, own, x = torch.get_num_threads(), compiled(lambda x: x @ x), torch.ones(256, 256)
    try:
        for count in 1, 3, 1:
            torch.set_num_threads(count)
            assert own(x).equal(x * 256)
    finally:
        torch.set_num_threads(before)
    assert [each.threads for each in compiles] == [1, 3]


def test_a_graph_can_be_shown_steered_and_tuned(capsys, tmp_path, compiles):
    def product(x, y):
        return x @ y

    inputs = torch.randn(16, 8), torch.randn(8, 32)
    check(product, *inputs, own=compiled(product, options={"show": True}))
    shown = tmp_path / "product.rad"
    shown.write_text(capsys.readouterr().out)
    model = raddle.compile(shown)
    found = model.run({own.name: x for own, x in zip(model.inputs, inputs, strict=True)})
    torch.testing.assert_close(torch.from_numpy(*found.values()), product(*inputs))

    options = {"show": True, "schedule": "schedule {\n mm.split(k, 4) -> far, near\n}"}
    check(product, *inputs, own=compiled(product, options=options))
    assert "far, near" in capsys.readouterr().out

    db = tmp_path / "records.db"
    raddle.tune(shown, db=db, trials=2, threads=torch.get_num_threads())
    check(product, *inputs, own=compiled(product, options={"db": db, "precision": "full"}))
    assert os.fspath(compiles[-1].db) == str(db)
    with pytest.raises(Exception, match="no option 'fast'"):
        compiled(product, options={"fast": True})(*inputs)


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_attention_on_a_gpu_is_lowered_unless_its_gradient_is_needed(kernel):
    from torch.fx.experimental.proxy_tensor import make_fx

    from raddle._torch.partition import GPU, _try_lowering

    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
    more = [] if kernel == "flash" else [None, True]

    def is_refused(results):
        with torch._subclasses.FakeTensorMode():
            x = torch.empty(2, 2, 70, 64, device=GPU, dtype=torch.half)
            graph = make_fx(lambda x: operator(x, x, x, *more)[:results])(x).graph
        graph.eliminate_dead_code()
        return bool(_try_lowering(list(graph.nodes), {}, GPU)[0])

    assert not is_refused(results=1)
    assert is_refused(results=2)
