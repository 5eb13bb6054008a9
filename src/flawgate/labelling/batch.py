"""Makes up a batch: a random share, suspect labels, and the pool images that promise most."""

import math
from collections.abc import Sequence
from itertools import islice

from flawgate.artifacts.digests import compute_checksum
from flawgate.dataset.appearance import measure_appearance
from flawgate.dataset.sample import Sample
from flawgate.errors import ImageError
from flawgate.imaging.decode import read_frame
from flawgate.labelling.champion import Champion, ImagePrediction
from flawgate.labelling.picking import Example, most_informative
from flawgate.labelling.pool import Pool, PoolImage, bound_for_the_gate
from flawgate.labelling.suspects import rank_suspects
from flawgate.labelling.tasks import Pick, PickedAs, Ticket
from flawgate.monitoring.frames import CapturedFrame, get_sent_frame_key, write_frame
from flawgate.rules import filter_by_threshold
from flawgate.settings.relabel import RelabelSettings

_FOR_THE_GATE = "Drawn at random for validation or test, and so shown without the champion's boxes."
_BY_GROUP = "The same part is in validation or test, so it is shown without the champion's boxes."
_NO_CHAMPION = "Drawn at random, as there is no champion yet."
# The same text for a disagreement and for an audit, so that it reveals neither model's result.
_SHADOW = "Sampled for a shadow trial, and shown without any model's boxes."
_REVIEWED = "Settled in the review queue. Draw its defects, if it has any."
_INVALID = "Refused by the frame check. Label it if it shows a new product, and skip it otherwise."
_INVALID_FRACTION = 0.1


class Batch:
    """Copies each captured frame that it takes to where the size limit can't reach it."""

    def __init__(self, pool: Pool, size: int) -> None:
        self.picks: dict[str, Pick] = {}
        self.notes: list[str] = []
        self._pool, self._size = pool, size
        self._frames: list[Sample] = []
        self._overflow: list[tuple[Sequence[PoolImage], PickedAs, str]] = []

    @property
    def room(self) -> int:
        return self._size - len(self.picks)

    def add_requested_frames(self, shadow_frames: Sequence[PoolImage], random_fraction: float) -> None:
        """Add the frames that no model picks, leaving `random_fraction` of the batch for the random draw."""
        kept_count = math.floor(random_fraction * self._size)
        unsent = [image for image in shadow_frames if image.id not in self._pool.sent]
        self._draw(unsent, self.room - kept_count, "shadow", _SHADOW)
        # Taking its reviewed frames would leave the reserve with too few hard images.
        reserved_ids = {image.id for image in self._pool.divide(random_fraction).reserve}
        frames = sorted(
            ((image.origin, image) for image in self._pool.images if isinstance(image.origin, CapturedFrame)),
            key=lambda pair: -pair[0].captured_at,
        )
        reviewed = [image for frame, image in frames if frame.is_reviewed and image.id not in reserved_ids]
        invalid = [image for image in self._pool.images if image.capture_reason == "invalid"]
        invalid_count = math.ceil(_INVALID_FRACTION * self._size) if invalid else 0
        self._draw(reviewed, max(0, self.room - kept_count - invalid_count), "reviewed", _REVIEWED)
        self._draw(invalid, min(invalid_count, self.room), "invalid", _INVALID)
        self._overflow = [
            (unsent, "shadow", _SHADOW),
            (reviewed, "reviewed", _REVIEWED),
            (invalid, "invalid", _INVALID),
        ]

    def add_remaining_requests(self) -> None:
        """Fill what is left of the batch with the frames that `add_requested_frames` had no room for."""
        for images, picked_as, reason in self._overflow:
            self._draw(images, self.room, picked_as, reason)

    def fill_unguided(self) -> None:
        self._draw(
            [image for image in self._pool.images if image.is_fair], self.room, "unguided", _NO_CHAMPION
        )
        self.notes.append("There is no champion yet, so the images were drawn at random and have no boxes.")

    def fill(self, champion: Champion, settings: RelabelSettings, random_count: int) -> None:
        division, dataset = self._pool.divide(settings.random_share), self._pool.dataset
        random_count, earlier_count = min(random_count, self.room), len(self.picks)
        self._draw(division.reserve, random_count, "random", _FOR_THE_GATE)
        if len(self.picks) - earlier_count < random_count and division.open_to_model:
            self.notes.append(
                "The pool has too few images that may go to validation and test. "
                "Import more bare images, or raise capture.random_share."
            )
        if not self.room:
            return
        training = sorted(dataset.in_split("train"), key=lambda sample: sample.id)
        seen = list(champion.predict_items(training, dataset.image_bytes, "Checking labels"))
        suspects = self._suspects(champion, seen) if settings.suspect_share else []
        share = min(self.room, round(settings.suspect_share * self._size))
        self._add(suspects[:share])
        self._take_informative(champion, [i for i in division.open_to_model if i.id not in self.picks], seen)
        self._draw(division.reserve, self.room, "random", _FOR_THE_GATE)
        self._draw(division.held_out, self.room, "random", _BY_GROUP)
        self._add(suspects[share:][: self.room])
        self._blind_copies_of_held_out_images()

    def content(self, pick: Pick) -> bytes:
        dataset, image_id = self._pool.dataset, pick.ticket.image_id
        if sample := dataset.entries.get(image_id):
            return dataset.image_bytes(sample)
        return self._pool.store.read(get_sent_frame_key(image_id)) or b""

    def _add(self, picks: Sequence[Pick]) -> None:
        self.picks.update((pick.ticket.image_id, pick) for pick in picks)

    def _draw(self, images: Sequence[PoolImage], max_count: int, picked_as: PickedAs, reason: str) -> None:
        left = (image for image in images if image.id not in self.picks and self._secure(image))
        for image in islice(left, max_count):
            self._add([Pick(Ticket.create_without_boxes(image.id, picked_as), image.name, reason)])

    def _suspects(self, champion: Champion, seen: Sequence[tuple[Sample, ImagePrediction]]) -> list[Pick]:
        samples, boxes = [sample for sample, _ in seen], [prediction.boxes for _, prediction in seen]
        picks: list[Pick] = []
        for position, reason in rank_suspects(samples, boxes, champion.thresholds):
            sample = samples[position]
            if not sample.pulled and sample.id not in self._pool.sent:
                ticket = Ticket(image_id=sample.id, picked_as="suspect", offered_model=champion.version)
                offered = filter_by_threshold(boxes[position], champion.thresholds)
                picks.append(Pick(ticket, sample.source_name, reason, offered, sample.boxes))
            if len(picks) == self._size:
                break
        return picks

    def _take_informative(
        self, champion: Champion, images: Sequence[PoolImage], seen: Sequence[tuple[Sample, ImagePrediction]]
    ) -> None:
        if not self.room:
            return
        looks = [
            (image, prediction.features)
            for image, prediction in champion.predict_items(images, self._pool.read, "Picking")
        ]
        examples = [
            Example(prediction.features, {box.label for box in s.boxes or ()}) for s, prediction in seen
        ]
        for position, reason in most_informative([look for _, look in looks], examples, champion.ap50):
            image = looks[position][0]
            if content := self._secure(image):
                ticket = Ticket(image_id=image.id, picked_as="informative", offered_model=champion.version)
                self._add([Pick(ticket, image.name, reason, champion.inspect_image(content).detections)])
            if not self.room:
                return

    def _secure(self, image: PoolImage) -> bytes | None:
        """The image's file, or None for a captured frame that is gone or that the dataset could not take."""
        content = self._pool.read(image)
        if not isinstance(image.origin, CapturedFrame):
            return content
        if content is None or compute_checksum(content) != image.id:
            return None
        try:
            frame = read_frame(content)
            pixels = frame.pixels(self._pool.dataset.window)
        except ImageError:
            return None
        write_frame(self._pool.store, get_sent_frame_key(image.id), content, image.serial)
        height, width = pixels.shape[:2]
        self._frames.append(
            Sample(
                id=image.id,
                suffix=frame.suffix,
                source_name=image.name,
                width=width,
                height=height,
                boxes=None,
                part=image.serial,
                appearance=measure_appearance(pixels),
            )
        )
        return content

    def _blind_copies_of_held_out_images(self) -> None:
        """A captured frame has no group until it meets the dataset."""
        for image_id in bound_for_the_gate(self._frames, self._pool.dataset) & self.picks.keys():
            if not (pick := self.picks[image_id]).ticket.offered_model:
                continue
            self._add(
                [Pick(pick.ticket.model_copy(update={"offered_model": None}), pick.source_name, _BY_GROUP)]
            )
