"""Classes carry over by name."""

import logging

import pytest
import torch
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st

from pyradet.checkpoint.classes import carry, match
from pyradet.checkpoint.format import Checkpoint
from pyradet.checkpoint.initial import initialise
from pyradet.data.images import read_image


def test_a_name_matches_exactly_or_unambiguously():
    assert match(["car", "Person", "traffic_light", "cow"], ["traffic light", "person", "car"]) == [2, 1, 0, None]
    assert match(["a", "A"], ["A"]) == [None, 0]
    assert match(["Ab"], ["ab", "AB"]) == [None]


@given(st.lists(st.integers(0, 4) | st.none(), min_size=1, max_size=7), st.sampled_from([(1, 0), (1, 1), (4, 0)]))
def test_rows_follow_their_class(places, layout):
    each, shared = layout
    tensor = torch.rand(5 * each + shared, 3)
    rows = carry(tensor, places, earlier_count=5, rows=len(places) * each + shared, is_score_bias=False)
    for new, old in enumerate(places):
        if old is not None:
            assert torch.equal(rows[new * each : (new + 1) * each], tensor[old * each : (old + 1) * each])
    assert torch.equal(rows[len(places) * each :], tensor[5 * each :])


def test_adding_and_reordering_classes_keeps_the_detections(name, overfitted, shapes, caplog):
    file = overfitted(name) / "model_final.pth"
    checkpoint = Checkpoint.read(file)
    earlier = checkpoint.card.classes
    classes = [earlier[2], "star", earlier[0], earlier[1].upper()]
    model = tiny(name, "dataset.num_classes=4").eval()
    with caplog.at_level(logging.INFO):
        new = initialise(model, str(file), classes)
    assert "New: star" in caplog.text and new and all(key.startswith(model.class_layers) for key in new)

    image = {"image": torch.tensor(read_image(min((shapes / "train").iterdir()))).permute(2, 0, 1)}
    with torch.no_grad():
        expected = checkpoint.build(file)([image])[0]["instances"][:2]
        found = model([image])[0]["instances"][:2]
    assert [classes[index].lower() for index in found.pred_classes] == [earlier[i] for i in expected.pred_classes]
    assert found.scores.tolist() == pytest.approx(expected.scores.tolist(), abs=0.01)
    torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor)
