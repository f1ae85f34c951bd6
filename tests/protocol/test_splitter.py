import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leveret.protocol.errors import FrameError
from leveret.protocol.splitter import Splitter
from tests.support.client import frame

any_frames = st.lists(st.tuples(st.integers(1, 8), st.integers(0, 65535), st.binary(max_size=60)))


def current(splitter):
    return splitter.kind, splitter.channel, splitter.data[splitter.start : splitter.end]


@given(any_frames, st.lists(st.tuples(st.integers(1, 90), st.integers(0, 3)), min_size=1))
def test_any_chunking_gives_the_same_frames(sent, reads):
    """Each read has a size, and a number of frames that are taken before the next."""
    stream = b"".join(frame(*each) for each in sent)
    splitter, found, fed = Splitter(4096), [], 0

    for size, taken in itertools.cycle(reads):
        if fed == len(stream):
            break
        chunk = stream[fed : fed + size]
        splitter.feed(chunk)
        fed += len(chunk)
        for _ in range(taken):
            if splitter.advance():
                found.append(current(splitter))
        assert splitter.buffered() == fed - sum(len(each[2]) + 8 for each in found)
    while splitter.advance():
        found.append(current(splitter))

    assert found == sent


def test_a_frame_can_be_read_again_after_more_has_come():
    first, second = frame(1, 1, b"first"), frame(2, 1, b"second")
    splitter = Splitter(4096)
    splitter.feed(first[:9])
    splitter.feed(first[9:] + second[:3])
    assert splitter.advance()

    splitter.step_back()
    splitter.feed(second[3:])

    again = [current(splitter) for _ in range(3) if splitter.advance()]
    assert again == [(1, 1, b"first"), (2, 1, b"second")]


def test_an_oversized_frame_is_refused_from_its_first_seven_bytes():
    splitter = Splitter(4096)
    splitter.feed(b"\x03\x00\x01\xff\xff\xff\xff")

    with pytest.raises(FrameError, match="frame_too_large"):
        splitter.advance()


def test_a_wrong_end_byte_is_refused():
    splitter = Splitter(4096)
    splitter.feed(frame(8, 0, b"")[:-1] + b"\x00")

    with pytest.raises(FrameError, match="invalid_frame_end_marker"):
        splitter.advance()
