import pytest
import torch

from harness.compile import product, rewrites

aten = torch.ops.aten


def calls(graph, operator):
    return [node for node in graph.graph.nodes if node.target is operator]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("rows", "inner", "columns", "output"),
    [
        (1, 256, 256, None),
        (256, 256, 1, None),
        (32, 4, 64, None),
        (256, 64, 4, (4, 256)),
        (64, 99, 64, (64, 64)),
    ],
)
def test_each_form_of_a_product_gives_torchs_values(rows, inner, columns, output, own, monkeypatch):
    def layer(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias).view(-1)

    monkeypatch.setattr(product, "is_used", lambda: own)
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, inner), (columns, inner), (columns,)
    inputs = [torch.randint(-9, 10, shape, generator=generator).float() for shape in shapes]
    graph = rewrites.trace(layer, inputs)
    assert torch.equal(graph(*inputs), layer(*inputs))
    made = calls(graph, product.operator if own else aten.mm.default)
    assert [tuple(node.meta["val"].shape) for node in made] == ([output] if output else [])


def test_a_small_batch_changes_sides_with_a_wide_layers_weights(monkeypatch):
    monkeypatch.setattr(product, "is_used", lambda: True)
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randint(-9, 10, (rows, 200), generator=generator).float() for rows in (16, 64))
    graph = rewrites.trace(torch.nn.functional.linear, [x, weight])
    assert torch.equal(graph(x, weight), x @ weight.T)
    assert [tuple(node.meta["val"].shape) for node in calls(graph, product.operator)] == [(64, 16)]


def test_float64_never_reaches_the_float32_product():
    inputs = [torch.ones(64, 64, dtype=torch.float64) for _ in range(2)]
    assert not calls(rewrites.trace(torch.mm, inputs), product.operator)


def test_patches_are_stored_before_they_are_flattened():
    def patches(x):
        return x.float().unfold(0, 2, 1).flatten()

    graph = rewrites.trace(patches, [torch.arange(3)])
    stored = [node.args[0].target for node in calls(graph, aten.as_strided.default)]
    assert stored == [aten._to_copy.default, aten.clone.default]
    assert graph(torch.arange(3)).tolist() == [0, 1, 1, 2]


def test_a_scaled_product_keeps_its_scales():
    inputs = [torch.ones(2), torch.ones(2, 3), torch.ones(3, 2)]
    graph = rewrites.trace(lambda *tensors: torch.addmm(*tensors, beta=10, alpha=2), inputs)
    assert graph(*inputs).tolist() == [[16, 16], [16, 16]]


def test_only_a_value_that_is_broadcast_is_stored():
    def step(weights, rate):
        return (weights + 1) * rate[1:].sqrt().unsqueeze(1)

    inputs = [torch.tensor([[0.0, 1], [2, 3]]), torch.tensor([0.0, 4, 9])]
    graph = rewrites.trace(step, inputs)
    assert [node.args[0].target for node in calls(graph, aten.as_strided.default)] == [aten.sqrt.default]
    assert graph(*inputs).tolist() == [[2, 4], [9, 12]]


@pytest.mark.parametrize("seeds", [(), (2,)])
@pytest.mark.parametrize(("columns", "expected"), [(64, 64), (63, 64.0625)])
def test_bf16_rounds_only_wide_products(seeds, columns, expected):
    inputs = (
        torch.full((*seeds, 64, 64), 1 + 2**-10),
        torch.ones(*seeds, 64, columns),
    )  # bfloat16 keeps 8 bits
    result = rewrites.trace(rewrites.in_bf16(torch.matmul, inputs), inputs)(*inputs)
    assert result.dtype == torch.float32
    assert result.unique().tolist() == [expected]
