import torch
from helpers import random_boxes
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from pyradet.layers import keep_best, top_pairs


@given(st.integers(1, 5), st.integers(1, 40), st.integers(1, 60), st.integers(0, 99))
def test_top_pairs_is_the_top_of_the_flattened_scores(classes, locations, k, seed):
    scores = torch.rand(2, classes, locations, generator=torch.manual_seed(seed))
    values, where, labels = top_pairs(scores, k)
    expected = scores.flatten(1).topk(min(k, classes * locations))
    assert torch.equal(values, expected.values) and torch.equal(labels * locations + where, expected.indices)


@given(st.integers(1, 80), st.integers(1, 50), st.integers(0, 99))
def test_keep_best_is_torchvisions_nms_for_each_image(count, k, seed):
    torch.manual_seed(seed)
    boxes = random_boxes(2 * count, 50, 50).view(2, count, 4) - 10
    scores, groups = (torch.rand(2, count) - 0.3).clamp(min=0), torch.randint(3, (2, count))
    for image, (kept, kept_scores, kept_groups) in enumerate(
        zip(*keep_best(boxes, scores, groups, threshold=0.4, k=k), strict=True)
    ):
        expected = batched_nms(boxes[image] + 10, scores[image], groups[image], 0.4)
        expected = expected[scores[image][expected] > 0][:k]
        assert torch.equal(kept[kept_scores > 0], boxes[image][expected])
        assert torch.equal(kept_groups[kept_scores > 0], groups[image][expected])
