"""Following objects from frame to frame, with trackforge's ByteTrack (Zhang et al., 2022)."""

from dataclasses import replace

import numpy as np

from ..data.found import Found

_WEAKEST = 0.1  # the least score that keeps a track alive
_PATIENCE = 30  # frames for which a lost object keeps its id
_CLASSES_IN_A_ROW = 32


class Tracker:
    """Ids count from 1, and go on counting through every clip. An id keeps its class.

    Args:
        threshold: the least score that starts a track. A weaker detection that continues none has the id 0.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._last_id = 0
        self.restart()

    def restart(self) -> None:
        """The next frame is of another scene."""
        from trackforge import BYTETRACK

        self._tracker = BYTETRACK(track_thresh=self.threshold, det_thresh=self.threshold, track_buffer=_PATIENCE)
        self._earlier_ids = self._last_id

    def __call__(self, found: Found) -> Found:
        """`found` should have the weak detections too: an object that is briefly blurred then keeps its id."""
        found = found[found.scores >= min(self.threshold, _WEAKEST)]
        # The tracker ignores classes, so each is given a region of its own.
        rows, columns = np.divmod(found.classes, _CLASSES_IN_A_ROW)  # each (N,)
        corners = found.boxes[:, :2] + 2 * max(found.image_size) * np.stack([columns, rows], 1)  # (N, 2)
        boxes = np.concatenate([corners, found.boxes[:, 2:] - found.boxes[:, :2]], 1)  # (N, 4): x, y, width, height
        detections = list(zip(boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True))

        ids = np.zeros(len(found), np.int64)
        for track_id, *_, row in self._tracker.update(detections):
            ids[row] = self._earlier_ids + track_id
        self._last_id = max(self._last_id, ids.max(initial=0))
        return replace(found, track_ids=ids)
