import numpy as np
import openvino
import pytest
import torch
from detectron2.modeling.backbone.resnet import BasicBlock
from helpers import randomise
from torch import nn

from pyradet.inference import winograd
from pyradet.inference.graph_runtimes import OpenVinoRuntime
from pyradet.layers import fold_norms


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """Two residual blocks, of which one convolution has a stride, and one layer that is used twice."""
    torch.manual_seed(0)
    shared, path = nn.Conv2d(256, 256, 3, padding=1), tmp_path_factory.mktemp("winograd") / "blocks.onnx"
    model = randomise(nn.Sequential(BasicBlock(128, 128), BasicBlock(128, 256, stride=2), shared, shared)).eval()
    fold_norms(model)
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "dynamo": False}
    torch.onnx.export(model, (torch.zeros(1, 128, 8, 8),), path, **options)
    graph = openvino.Core().read_model(path)
    winograd.rewrite(graph)
    assert [node.get_type_name() for node in graph.get_ops()].count("Convolution") == 2  # those with a stride
    return model, openvino.compile_model(graph, "CPU", OpenVinoRuntime.OPTIONS)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 4, 8), (2, 13, 6), (3, 7, 33)])
def test_matches_direct_convolution(networks, shape):
    model, compiled = networks
    x = torch.randn(shape[0], 128, *shape[1:])
    expected = model(x).detach().numpy()
    np.testing.assert_allclose(compiled(x.numpy())[0], expected, atol=2e-5 * np.abs(expected).max())
